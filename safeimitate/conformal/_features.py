"""What the open-set classifier reads from a scikit-learn estimator."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

_MAX_DENSE_ENTRIES = 2**28


def last_step_and_input(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The fitted classifier inside any wrappers, and ``X`` as it reaches it."""
    if isinstance(estimator, FrozenEstimator):
        return last_step_and_input(estimator.estimator, X)
    if isinstance(getattr(estimator, "best_estimator_", None), Pipeline):
        return last_step_and_input(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X
        return last_step_and_input(estimator[-1], X)
    return estimator, X


def gate_rows(inputs: Any) -> np.ndarray:
    """The classifier's input as a dense float array, one row per sample."""
    if sparse.issparse(inputs):
        if inputs.shape[0] * inputs.shape[1] > _MAX_DENSE_ENTRIES:
            raise ValueError(
                f"The gate needs dense rows, and {inputs.shape} is over {_MAX_DENSE_ENTRIES} entries. "
                "Add TruncatedSVD to the estimator's Pipeline."
            )
        inputs = inputs.toarray()
    try:
        rows = (
            inputs.to_numpy(float, na_value=np.nan) if hasattr(inputs, "iloc") else np.asarray(inputs, float)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The gate needs numbers ({error}). Make the estimator a Pipeline that encodes the columns."
        ) from None
    if rows.ndim < 2:
        raise ValueError(
            f"X must have shape (samples, features), got {rows.shape}. For one sample, pass [x]."
        )
    return rows.reshape(len(rows), int(np.prod(rows.shape[1:])))


def class_scores(classifier: Any, inputs: Any) -> np.ndarray:
    """How badly each class fits each sample, from the most graded output that the classifier has."""
    if hasattr(classifier, "predict_proba"):
        return -np.asarray(classifier.predict_proba(inputs), float)
    # One-against-one margins are per pair of classes.
    if (
        hasattr(classifier, "decision_function")
        and getattr(classifier, "decision_function_shape", "") != "ovo"
    ):
        margins = np.asarray(classifier.decision_function(inputs), float)
        return np.column_stack([margins, -margins]) if margins.ndim == 1 else -margins
    return (np.asarray(classifier.predict(inputs))[:, None] != classifier.classes_).astype(float)
