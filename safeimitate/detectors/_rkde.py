"""Robust kernel density estimation (Kim and Scott 2008)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from ._base import Arrays, real_setting, seed_setting, setting, subsample
from ._gaussian_sum import GaussianSum, kernel_gamma


def _gram(rows: np.ndarray, gamma: float) -> np.ndarray:
    from sklearn.metrics.pairwise import euclidean_distances

    gram = euclidean_distances(rows.astype(np.float32), squared=True)
    gram *= -gamma
    return np.exp(np.maximum(gram, -40, out=gram), out=gram)  # the floor avoids slow subnormal numbers


def _robust_weights(gram: np.ndarray) -> np.ndarray:
    """Kernelised iteratively reweighted least squares: a robust mean of the rows in feature space."""

    def residuals(weights: np.ndarray) -> np.ndarray:
        density = (gram @ weights.astype(np.float32)).astype(float)
        return np.sqrt(np.maximum(1 - 2 * density + weights @ density, 1e-12))

    weights = np.full(len(gram), 1 / len(gram))
    for _ in range(5):  # start from the geometric median, whose residuals place Hampel's knots
        weights = 1 / residuals(weights)
        weights /= weights.sum()
    a, b = np.percentile(residuals(weights), [50, 85])
    # A last knot at a percentile would erase that share of even a clean sample, small clusters first.
    c = b + 3 * (b - a)
    for _ in range(30):
        r = residuals(weights)
        influence = np.minimum(r, a) * np.clip((c - r) / max(c - b, 1e-12), 0, 1) / r
        if b - a < 1e-6 or not influence.any():  # the residuals have no spread to judge by
            break
        previous, weights = weights, influence / influence.sum()
        if np.abs(weights - previous).sum() < 1e-4:
            break
    return weights


@dataclass(eq=False)
class RKDE(GaussianSum):
    """-log of a Gaussian kernel density in which Hampel's loss has weighted stray training rows down.

    At most ``max_rows`` rows are used. The kernel's γ is ``sharpness`` over their total variance.
    """

    sharpness: float = real_setting(16.0, 1e-6, 1e6)
    max_rows: int = setting(6_000, 2, 50_000)
    _: KW_ONLY
    seed: int | None = seed_setting()

    def _fit(self, rows: np.ndarray) -> Arrays:
        rows = subsample(rows, self.max_rows, self.seed)
        gamma = kernel_gamma(rows, self.sharpness)
        return self._arrays(rows, _robust_weights(_gram(rows, gamma)), gamma)
