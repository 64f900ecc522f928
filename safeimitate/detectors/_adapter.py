"""One interface, and one sign, over detectors from anywhere."""

import copy as copying
import dataclasses
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ._base import Detector, as_rows, as_training_rows


class AnomalyDetector(Protocol):
    """What the monitor and the open-set classifier need of a detector."""

    def fit(self, X: ArrayLike) -> Self: ...

    def anomaly_score(self, X: ArrayLike) -> np.ndarray: ...


def fits_single_precision(rows: np.ndarray) -> np.ndarray:
    """Which rows are finite as float32. scikit-learn's trees refuse the others."""
    return (np.abs(rows) <= np.finfo(np.float32).max).all(axis=1)


def _is_frozen(estimator: Any) -> bool:
    return type(estimator).__name__ == "FrozenEstimator"  # by name, to leave scikit-learn unimported


def _last_step(estimator: Any) -> Any:
    """The detector itself, inside any pipelines and ``FrozenEstimator``."""
    if _is_frozen(estimator):
        return _last_step(estimator.estimator)
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _method_and_sign(estimator: Any) -> tuple[str, int]:
    if hasattr(estimator, "anomaly_score"):
        return "anomaly_score", 1
    if any(base.__module__.startswith("pyod.") for base in type(estimator).__mro__):
        return "decision_function", 1
    # A classifier has a decision_function too, but it says nothing of novelty.
    if hasattr(estimator, "score_samples") or hasattr(estimator, "novelty"):
        return "score_samples", -1
    if hasattr(estimator, "decision_function") and hasattr(estimator, "fit_predict"):
        return "decision_function", -1
    raise ValueError(
        f"{type(estimator).__name__} is not an anomaly detector. Pass one from safeimitate.detectors, a "
        "scikit-learn or PyOD novelty detector, or an object with fit(X) and anomaly_score(X)."
    )


def _signed_scores(estimator: Any, rows: Any) -> np.ndarray:
    if not hasattr(estimator, "anomaly_score"):
        if _is_frozen(estimator):
            return _signed_scores(estimator.estimator, rows)
        if hasattr(estimator, "steps"):
            for _, step in estimator.steps[:-1]:
                rows = rows if step in (None, "passthrough") else step.transform(rows)
            return _signed_scores(estimator.steps[-1][1], rows)
        if getattr(estimator, "novelty", True) is False:  # LocalOutlierFactor: the flag only hides a method
            estimator = copying.copy(estimator)
            estimator.novelty = True
    method, sign = _method_and_sign(estimator)
    return sign * np.asarray(getattr(estimator, method)(rows), float)


@dataclasses.dataclass(eq=False)
class _Adapted:
    """Another library's detector, or a user's, under the built-in detectors' contract."""

    estimator: Any
    heeds_batch: bool | None = None  # as with PyOD's ECOD, where aliens in one batch vouch for one another

    def _scores(self, rows: np.ndarray, singly: bool) -> np.ndarray:
        parts = rows[:, None] if singly else [rows]
        return np.concatenate([_signed_scores(self.estimator, part).ravel() for part in parts])

    def _is_singly(self, rows: np.ndarray) -> bool:
        """Whether each row must be scored alone. The first batch of several settles it."""
        if self.heeds_batch is None and len(rows) > 1:
            tried = rows[np.linspace(0, len(rows) - 1, 8).astype(int)]
            alone, together = self._scores(tried, True), self._scores(tried, False)
            if alone.shape == together.shape:
                self.heeds_batch = not np.allclose(alone, together, rtol=1e-6, atol=0, equal_nan=True)
        return bool(self.heeds_batch)

    def fit(self, X: ArrayLike) -> Self:
        rows = as_training_rows(X)
        if not _is_frozen(self.estimator):
            self.estimator.fit(rows)
        return self

    def anomaly_score(self, X: ArrayLike) -> np.ndarray:
        rows = as_rows(X)
        usable, scores = fits_single_precision(rows), np.full(len(rows), np.inf)
        if count := usable.sum():
            found = self._scores(rows[usable], self._is_singly(rows[usable]))
            if len(found) != count:
                raise ValueError(
                    f"{self.estimator!r} must give one score a row, got {len(found)} for {count}."
                )
            scores[usable] = np.fmin(found, np.inf)  # NaN counts as infinity
        return scores


def as_detector(detector: Any, *, copy: bool = True, seed: int | None = None) -> AnomalyDetector:
    """``detector`` with ``fit(X)`` and ``anomaly_score(X)``, higher for stranger rows.

    It may be a built-in detector, any object with those two methods, a scikit-learn or PyOD novelty detector,
    or a pipeline that ends in one of these. The result is a copy to fit, and ``seed`` fills any ``seed`` or
    ``random_state`` setting of it that is None. ``copy=False`` wraps the object itself, fitted or not.

    >>> from sklearn.neighbors import LocalOutlierFactor
    >>> detector = as_detector(LocalOutlierFactor(n_neighbors=2)).fit([[0.0], [1.0], [2.0], [3.0]])
    >>> detector.anomaly_score([[1.5], [30.0], [np.nan]]).round(1)
    array([ 0.7, 18.3,  inf])
    """
    if isinstance(detector, _Adapted):
        detector = detector.estimator
    if isinstance(detector, type):
        raise ValueError(f"Pass a detector, not its class: {detector.__name__}().")
    if not hasattr(detector, "anomaly_score"):
        _method_and_sign(_last_step(detector))
    if copy:
        detector = _fresh(detector, seed)
    return detector if isinstance(detector, Detector) else _Adapted(detector)


def _fresh(detector: Any, seed: int | None) -> Any:
    if not hasattr(detector, "fit"):
        raise ValueError(f"{type(detector).__name__} has no fit(X) method; add one that returns self.")
    if isinstance(detector, Detector):
        detector = dataclasses.replace(detector)
    elif hasattr(detector, "get_params"):
        from sklearn.base import clone

        detector = clone(detector)
    else:
        return copying.deepcopy(detector)
    if seed is not None:
        for name, value in detector.get_params().items():
            if value is None and name.rpartition("__")[2] in ("seed", "random_state"):
                detector.set_params(**{name: seed})
    return detector
