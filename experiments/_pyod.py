"""PyOD's counterpart of each detector, with its default settings. SVDD and LocalPlane have none."""

from pyod.models import abod, gmm, iforest, kde, knn, loda, lof, ocsvm

COUNTERPARTS = {
    "IsolationForest": iforest.IForest,
    "LODA": loda.LODA,
    "KNN": knn.KNN,
    "LOF": lof.LOF,
    "ABOD": abod.ABOD,
    "RKDE": kde.KDE,
    "EGMM": gmm.GMM,
    "OCSVM": ocsvm.OCSVM,
}
