import importlib

import numpy as np
import pytest
from sklearn import covariance, ensemble, linear_model, mixture, neighbors, svm
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from safeimitate.detectors import LODA, as_detector

TRAIN = np.random.default_rng(0).normal(size=(100, 3))
QUERIES = [[0, 0, 0], [6, -6, 6], [np.nan, 0, 0], [1e300, 0, 0]]


class Radius:
    def fit(self, X):
        self.centre = X.mean(axis=0)

    def anomaly_score(self, X):
        return np.linalg.norm(X - self.centre, axis=1)


def assert_ordered(detector):
    ordinary, strange, *broken = detector.anomaly_score(QUERIES)
    assert ordinary < strange < np.inf and broken == [np.inf, np.inf]


@pytest.mark.parametrize(
    "detector",
    [
        Radius(),
        LODA(),
        ensemble.IsolationForest(n_estimators=20, random_state=0),
        neighbors.LocalOutlierFactor(),
        neighbors.LocalOutlierFactor(novelty=True),
        neighbors.KernelDensity(),
        svm.OneClassSVM(),
        covariance.EllipticEnvelope(random_state=0),
        mixture.GaussianMixture(),
        make_pipeline(StandardScaler(), neighbors.LocalOutlierFactor()),
        make_pipeline(StandardScaler(), LODA()),
    ],
)
def test_the_sign_is_right_for_a_copy_and_for_a_fitted_original(detector):
    before = set(vars(detector))
    assert_ordered(as_detector(detector).fit(TRAIN))
    assert set(vars(detector)) == before
    detector.fit(TRAIN)
    assert_ordered(as_detector(detector, copy=False))


@pytest.mark.parametrize("name", ["KNN", "LOF", "ECOD", "OCSVM"])
def test_pyod_counts_the_other_way(name):
    pytest.importorskip("pyod")
    make = getattr(importlib.import_module(f"pyod.models.{name.lower()}"), name)
    assert_ordered(as_detector(make()).fit(TRAIN))
    assert_ordered(as_detector(make_pipeline(StandardScaler(), make())).fit(TRAIN))


def test_a_frozen_detector_is_not_refitted():
    assert_ordered(as_detector(FrozenEstimator(svm.OneClassSVM().fit(TRAIN))).fit(TRAIN + 6))


def test_a_seed_fills_only_what_is_unset():
    assert [as_detector(LODA(seed=seed), seed=7).seed for seed in (None, 0)] == [7, 0]
    assert as_detector(make_pipeline(ensemble.IsolationForest()), seed=7).estimator[0].random_state == 7


@pytest.mark.parametrize("bad", [LODA, "knn", StandardScaler(), linear_model.LogisticRegression()])
def test_other_objects_are_refused(bad):
    with pytest.raises(ValueError, match=r"not an anomaly detector|not its class"):
        as_detector(bad)


def test_a_row_s_score_does_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    detector = as_detector(pytest.importorskip("pyod.models.ecod").ECOD()).fit(rng.normal(size=(100, 3)))
    aliens = rng.normal(9, 0.3, (30, 3))
    assert detector.anomaly_score(aliens).tolist() == [detector.anomaly_score(row[None])[0] for row in aliens]
