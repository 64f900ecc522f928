"""Anomaly detectors: ``fit(X)`` on rows in raw units, then ``anomaly_score(X)``, higher for stranger rows."""

from ._abod import ABOD
from ._adapter import AnomalyDetector, as_detector, fits_single_precision
from ._base import Detector, aligned
from ._egmm import EGMM
from ._gaussian_sum import decay
from ._isolation_forest import IsolationForest
from ._knn import KNN, neighbour_distance
from ._local_plane import LocalPlane
from ._loda import LODA
from ._lof import LOF
from ._ocsvm import OCSVM
from ._rkde import RKDE
from ._scaling import centre_and_scale
from ._svdd import SVDD

DETECTORS: dict[str, type[Detector]] = {
    detector.__name__: detector
    for detector in (IsolationForest, LODA, KNN, LOF, ABOD, RKDE, EGMM, OCSVM, SVDD, LocalPlane)
}
"""The built-in detectors' classes, by name."""

__all__ = [
    "ABOD",
    "DETECTORS",
    "EGMM",
    "KNN",
    "LODA",
    "LOF",
    "OCSVM",
    "RKDE",
    "SVDD",
    "AnomalyDetector",
    "Detector",
    "IsolationForest",
    "LocalPlane",
    "aligned",
    "as_detector",
    "centre_and_scale",
    "decay",
    "fits_single_precision",
    "neighbour_distance",
]
