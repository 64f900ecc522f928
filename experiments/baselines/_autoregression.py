"""A vector autoregression, as in process monitoring."""

import numpy as np

from experiments.baselines._base import Baseline, Steps, delayed, moving_mean

_LAGS, _SPAN = 2, 10
_RIDGE = 1e-3  # against the summed squared error, so an exact linear law stays nearly exact
_LEAST_VARIANCE = 1e-10  # of a residual, in standardised units: a little above rounding


class Autoregression(Baseline):
    """The residual's averaged Mahalanobis length, with (state, action) regressed on the two before."""

    names = ("autoregression",)

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        past, present = map(np.concatenate, zip(*map(_lagged, demonstrations + rollouts), strict=True))
        self._weights = np.linalg.solve(past.T @ past + _RIDGE * np.eye(past.shape[1]), past.T @ present)
        variances, axes = np.linalg.eigh(np.cov(present - past @ self._weights, rowvar=False))
        self._whitening = axes / np.sqrt(variances + _LEAST_VARIANCE)

    def _score(self, steps: Steps) -> np.ndarray:
        past, present = _lagged(steps)
        lengths = np.zeros(len(steps.states))
        lengths[_LAGS:] = np.linalg.norm((present - past @ self._weights) @ self._whitening, axis=1)
        return moving_mean(lengths, _SPAN)


def _lagged(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    rows = steps.rows.astype(float)
    past = np.column_stack([np.ones(len(rows)), *(delayed(rows, lag) for lag in range(1, _LAGS + 1))])
    return past[_LAGS:], rows[_LAGS:]
