"""Anomaly detectors: ``fit(X)`` on rows in raw units, then ``anomaly_score(X)``, higher for stranger rows."""

from ._adapter import AnomalyDetector, as_detector
from ._base import Detector
from ._isolation_forest import IsolationForest
from ._knn import KNN, neighbour_distance
from ._loda import LODA
from ._scaling import centre_and_scale

DETECTORS: dict[str, type[Detector]] = {
    detector.__name__: detector for detector in (IsolationForest, LODA, KNN)
}

__all__ = [
    "DETECTORS",
    "KNN",
    "LODA",
    "AnomalyDetector",
    "Detector",
    "IsolationForest",
    "as_detector",
    "centre_and_scale",
    "neighbour_distance",
]
