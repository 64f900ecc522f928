"""What the policy and dynamics networks minimise. Outputs and targets are (members, values, batch)."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from safeimitate.models.parts._networks import LOG_SPREAD


class Loss(Protocol):
    def gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of the training loss, a mean over members, dimensions and the batch, in ``outputs``."""

    def held_out(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """The error on unseen rows. It is on a log scale, so that a difference is a relative gain."""


class ChoiceLoss:
    """Cross-entropy, for one categorical choice per action dimension."""

    def __init__(self, classes: Sequence[int]) -> None:
        self.ends = np.cumsum(classes).tolist()

    def _errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The probabilities, less 1 for the expert's choice."""
        errors = np.empty_like(outputs)
        for k, (first, end) in enumerate(zip([0, *self.ends], self.ends, strict=False)):
            logits = outputs[:, first:end]
            # The floor keeps denormal numbers, which are slow, out of the backward pass.
            odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
            chosen = targets[:, k, None] == np.arange(end - first, dtype=np.float32)[:, None]
            errors[:, first:end] = odds / odds.sum(axis=1, keepdims=True) - chosen
        return errors

    def gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._errors(outputs, targets) / targets.size

    def held_out(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        # The Brier score: a few confident mistakes on a decision boundary must not end training early.
        return float(np.log(np.square(self._errors(outputs, targets)).mean() + 1e-4))


class ControlLoss:
    """For continuous actions: a smooth absolute error of the means, and a Laplace fit of the log spreads."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low, self.high = (bound.astype(np.float32)[:, None] for bound in (low, high))

    def _errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        # Where the expert saturates, any mean beyond the bound gives the right action.
        errors = outputs[:, : len(self.low)] - targets
        return errors * np.where(errors > 0, targets < self.high, targets > self.low)

    def gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors, log_spreads = self._errors(outputs, targets), outputs[:, len(self.low) :]
        # The spread follows the error but does not weigh it: hard states must not be explained away.
        spreads = 1 - (np.abs(errors) + 0.01) * np.exp(-log_spreads.clip(*LOG_SPREAD))
        return (
            np.concatenate([errors / np.sqrt(errors * errors + 0.01), 0.01 * spreads], axis=1) / targets.size
        )

    def held_out(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        errors = self._errors(outputs, targets)
        return float(np.log(np.sqrt(errors * errors + 0.01).mean() - 0.1 + 1e-3))


def _soft_label(true: np.ndarray) -> np.ndarray:
    """Nearly 0 or 1, so that the log-odds stay finite."""
    return np.float32(1e-4) + np.float32(1 - 2e-4) * true


class ChangeLoss:
    """Negative log-likelihood of each sensor's change: exactly zero, or else Student-t (ν = 4).

    The outputs are the means, the log spreads and the log-odds of zero. The heavy tail keeps contacts from
    blurring the smooth stretches between them.
    """

    def _parts(self, outputs: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The errors in spreads, the log spreads, the spreads' inverses, and the log-odds of zero."""
        d = changes.shape[1]
        log_spreads = np.maximum(outputs[:, d : 2 * d], LOG_SPREAD[0])
        precisions = np.exp(-log_spreads)
        return (changes - outputs[:, :d]) * precisions, log_spreads, precisions, outputs[:, 2 * d :]

    def gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        (z, log_spreads, precisions, logits), moved = self._parts(outputs, targets), targets != 0
        pull = z / (0.8 + 0.2 * z * z) * moved
        spreads = moved - pull * z
        spreads *= (log_spreads > LOG_SPREAD[0]) | (spreads < 0)  # from its floor, a spread can only rise
        repeats = 0.5 + 0.5 * np.tanh(0.5 * logits) - _soft_label(~moved)
        return np.concatenate([-pull * precisions, spreads, repeats], axis=1) / targets.size

    def held_out(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        (z, log_spreads, _, logits), moved = self._parts(outputs, targets), targets != 0
        repeats = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - _soft_label(~moved) * logits
        return float(((log_spreads + 2.5 * np.log1p(z * z / 4)) * moved + repeats).mean())
