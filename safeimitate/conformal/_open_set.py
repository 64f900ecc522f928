"""Conformal classification that can answer "none of the known classes"."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, check_consistent_length, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from ..detectors import LocalPlane, as_detector, fits_single_precision
from ._checks import check_level
from ._features import class_scores, gate_rows, last_step_and_input
from ._ranks import alarm_level, allowed_exceedances
from ._rare import class_confidence, rare_threshold
from ._series import SeriesRanks
from ._sets import ambiguity

# A class with fewer training rows than this is gated by the detector of all the rows.
_OWN_GATE_ROWS = 20


def _row_hashes(rows: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()


def _codes(classes: np.ndarray, y: Any) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    codes = pd.Index(classes).get_indexer(pd.Index(labels))
    if (codes < 0).any():
        raise ValueError(
            f"y holds {labels[codes < 0][:1].tolist()[0]!r}, which is not among the estimator's classes "
            f"{classes.tolist()}. Train on every known class (split with stratify=y), and leave unknowns out."
        )
    return codes


def _require_finite(rows: np.ndarray) -> np.ndarray:
    if not np.isfinite(rows).all():
        raise ValueError(
            "X holds NaN or infinity. Drop those rows, or put an imputer in the estimator's Pipeline."
        )
    return rows


class OpenSetClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """An anomaly gate in series with class-conditional conformal prediction.

    A class is in a sample's set if both the gate and the classifier find the sample ordinary for that class.
    An empty set means that no known class fits. A sample of a known class gets a set that holds its class
    with probability at least ``1 - alpha``, on average over the classes, and within each one that has enough
    calibration examples. Nothing is guaranteed about unknown classes.

    Args:
        estimator: Any scikit-learn classifier; a ``FrozenEstimator`` is used as it is. With a ``Pipeline``,
            the gate sees what the last step sees.
        detector: Anything that `as_detector` takes; one copy is fitted per class. By default, `LocalPlane`.
        alpha: The share of known samples whose class may be left out, by both stages together.
        confidence: The PAC form: the level holds for this very calibration, in all classes at once, with
            this chance.
        gate_share: The part of ``alpha`` that the gate spends. Less gives smaller sets, and catches fewer
            unknowns.
        random_state: Seeds the estimator and the detector wherever their own seed is None.

    Attributes:
        classes_: The known classes, shape (classes,).
        estimator_: The fitted classifier.
        detectors_: The fitted gate of each class.
        calibration_counts_: The calibration examples of each class, shape (classes,).
        rare_classes_: Those with too few calibration examples. They stay in every set, unless the other
            classes have all been ruled out and the gate of all the rows rejects the sample too.

    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_blobs(600, centers=[[0, 0], [8, 0]], random_state=0)
    >>> model = OpenSetClassifier(LogisticRegression()).fit(X[:300], y[:300]).calibrate(X[300:], y[300:])
    >>> model.predict_set([[0, 0], [8, 0], [40, 0]])
    array([[ True, False],
           [False,  True],
           [False, False]])
    """

    def __init__(
        self,
        estimator: Any,
        detector: Any = None,
        *,
        alpha: float = 0.05,
        confidence: float | None = None,
        gate_share: float = 0.75,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.detector = detector
        self.alpha = alpha
        self.confidence = confidence
        self.gate_share = gate_share
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train the classifier and the gates, discarding any calibration."""
        self._check_settings()
        state = self.random_state
        seed = None if state is None else int(check_random_state(state).randint(2**31))
        template = as_detector(LocalPlane() if self.detector is None else self.detector, seed=seed)
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        estimator = clone(self.estimator)
        if not isinstance(estimator, FrozenEstimator):
            unset = [name for name, value in estimator.get_params().items() if value is None]
            estimator.set_params(**{name: seed for name in unset if name.endswith("random_state")}).fit(X, y)
        if not hasattr(estimator, "classes_"):
            raise ValueError(
                f"estimator must be a classifier, fitted if it is frozen; got {self.estimator!r}."
            )
        classes = np.asarray(estimator.classes_)
        codes, rows = _codes(classes, y), _require_finite(gate_rows(last_step_and_input(estimator, X)[1]))
        shared = as_detector(template).fit(rows)
        groups = (rows[codes == code] for code in range(len(classes)))
        gates = [
            as_detector(template).fit(group) if len(group) >= _OWN_GATE_ROWS else shared for group in groups
        ]

        validate_data(self, X, skip_check_array=True)
        self.estimator_, self.classes_, self.detectors_, self._shared = estimator, classes, gates, shared
        self._trained_on = _row_hashes(rows)
        for name in "calibration_counts_", "rare_classes_":
            if hasattr(self, name):
                delattr(self, name)
        return self

    def calibrate(self, X: Any, y: Any) -> Self:
        """Set the thresholds, from examples of known classes that were held out of all training."""
        check_is_fitted(self, "estimator_")
        self._check_settings()
        check_consistent_length(X, y)
        codes, confidence = _codes(self.classes_, y), class_confidence(self.confidence, len(self.classes_))
        alarm_level(len(codes), self.alpha, confidence, what="calibration examples", remedy="Hold out more")
        classifier, inputs, rows = self._read(X)
        self._refuse_training_rows(_require_finite(rows))
        misfit, counts = class_scores(classifier, inputs), np.bincount(codes, minlength=len(self.classes_))
        misses = np.array([allowed_exceedances(count, self.alpha, confidence) for count in counts.tolist()])
        threshold, donor = rare_threshold(
            self._shared.anomaly_score(rows), codes, counts, self.alpha, confidence
        )
        series = {}
        for code in np.flatnonzero(misses).tolist():
            own = codes == code
            pairs = np.column_stack([self.detectors_[code].anomaly_score(rows[own]), misfit[own, code]])
            series[code] = SeriesRanks(pairs, self.gate_share)

        self._series, self._rare_threshold, self._donor = series, threshold, donor
        self._levels, self._promise = misses / (counts + 1), (self.alpha, self.confidence)
        self.calibration_counts_, self.rare_classes_ = counts, self.classes_[misses == 0]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The classifier's own best guess, with no gate and no guarantee."""
        check_is_fitted(self, "estimator_")
        return self.estimator_.predict(X)

    def predict_p(self, X: Any) -> np.ndarray:
        """Each class's conformal p-value, of shape (samples, classes).

        A rare class has none, and gets 1 where it stays in the set and 0 elsewhere. A sample that is not
        finite gets 0 throughout.
        """
        return self._where_finite(X, self._p_values, float)

    def predict_set(self, X: Any) -> np.ndarray:
        """Booleans of shape (samples, classes), in the order of ``classes_``; an empty row is an unknown."""
        return self._where_finite(X, self._sets, bool)

    def _where_finite(self, X: Any, answer: Callable[..., np.ndarray], dtype: type) -> np.ndarray:
        self._check_calibrated()
        classifier, inputs, rows = self._read(X)
        usable = fits_single_precision(rows)
        result: np.ndarray = np.zeros((len(rows), len(self.classes_)), dtype)
        if usable.any():
            if not usable.all():
                inputs, rows = _safe_indexing(inputs, np.flatnonzero(usable)), rows[usable]
            result[usable] = answer(classifier, inputs, rows)
        return result

    def _p_values(self, classifier: Any, inputs: Any, rows: np.ndarray) -> np.ndarray:
        misfit, p = class_scores(classifier, inputs), np.zeros((len(rows), len(self.classes_)))
        for code, series in self._series.items():
            ranks = series.ranks(
                np.column_stack([self.detectors_[code].anomaly_score(rows), misfit[:, code]])
            )
            p[:, code] = np.minimum((ranks + (code == self._donor)) / (series.size + 1), 1)
        return self._with_rare(p, p > self._levels, rows)

    def _sets(self, classifier: Any, inputs: Any, rows: np.ndarray) -> np.ndarray:
        """Where `_p_values` exceed the levels. A stage runs only where it can still rule a class out."""
        gate_limits, classifier_limits = limits = np.full((2, len(self.classes_)), np.inf)
        for code, series in self._series.items():
            misses = round(self._levels[code] * (series.size + 1))
            limits[:, code] = series.limits(misses - (code == self._donor))
        sets = np.tile(self._levels > 0, (len(rows), 1))
        if (classifier_limits < np.inf).any():
            sets &= np.fmin(class_scores(classifier, inputs), np.inf) <= classifier_limits
        for code in np.flatnonzero((gate_limits < np.inf) & sets.any(axis=0)).tolist():
            left = slice(None) if sets[:, code].all() else sets[:, code].copy()
            sets[left, code] = self.detectors_[code].anomaly_score(rows[left]) <= gate_limits[code]
        return self._with_rare(sets, sets, rows)

    def _with_rare(self, answers: np.ndarray, common: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fill in whether the rare classes stay, given which ``common`` ones do."""
        if len(self.rare_classes_):
            stays = common.any(axis=1) | (self._shared.anomaly_score(rows) <= self._rare_threshold)
            answers[:, self._levels == 0] = stays[:, None]
        return answers

    def ambiguity(self, X: Any) -> np.ndarray:
        """Each sample's (set size - 1) / (classes - 1)."""
        return ambiguity(self.predict_set(X))

    @property
    def guarantee(self) -> str:
        """What this calibration guarantees, in words."""
        self._check_calibrated()
        alpha, confidence = self._promise
        scope = "on average over calibrations" if confidence is None else f"with confidence {confidence:g}"
        text = (
            f"A sample drawn like the {self.calibration_counts_.sum()} calibration examples gets a set that "
            f"holds its class with probability at least {1 - alpha:g}, {scope}. This holds over the known "
            "classes together, and within each"
        )
        if len(self.rare_classes_):
            text += f" but {self.rare_classes_.tolist()}, which are too rare to calibrate and stay in every "
            text += "set" if self._rare_threshold == np.inf else "set that is not empty"
        return text + ". Nothing is guaranteed about unknown classes."

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        return tags

    def _check_settings(self) -> None:
        check_level("alpha", self.alpha)
        if self.confidence is not None:
            check_level("confidence", self.confidence)
        if not isinstance(self.gate_share, Real) or not 0 <= self.gate_share <= 1:
            raise ValueError(f"gate_share must be a number from 0 to 1, got {self.gate_share!r}.")

    def _check_calibrated(self) -> None:
        check_is_fitted(self, "estimator_")
        if not hasattr(self, "calibration_counts_"):
            raise NotFittedError(
                "This OpenSetClassifier is not calibrated; call calibrate(X, y) on held-out data."
            )

    def _read(self, X: Any) -> tuple[Any, Any, np.ndarray]:
        classifier, inputs = last_step_and_input(self.estimator_, X)
        rows = gate_rows(inputs)
        if inputs is X:  # a Pipeline's own steps decide which columns they need
            validate_data(self, X, reset=False, skip_check_array=True)
        return classifier, inputs, rows

    def _refuse_training_rows(self, rows: np.ndarray) -> None:
        # Discrete data repeats by itself, about as often as a training row repeats another.
        repeats = pd.Index(self._trained_on).duplicated(keep=False).mean()
        seen = np.isin(_row_hashes(rows), self._trained_on).mean()
        if seen > repeats + 0.25 + 2 / np.sqrt(min(len(rows), len(self._trained_on))):
            raise ValueError(
                f"{seen:.0%} of the calibration rows were given to fit, which breaks the guarantee. "
                "Calibrate on held-out examples, from train_test_split for instance."
            )
