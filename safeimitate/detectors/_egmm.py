"""An ensemble of Gaussian mixtures (Emmott, Das, Dietterich, Fern and Wong)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting, subsample
from ._gaussian_sum import soft_minimum
from ._scaling import standardise

# Added to every variance, in standardised units: repeated rows and constant columns have none of their own.
_RIDGE = 1e-2


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    axes: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    d, (_, leading, components) = rows.shape[1], factors.shape
    scores = np.full(len(rows), np.inf)
    row, turned = np.empty(d, np.float32), np.empty(d, np.float32)
    energies, whitened = np.empty(components, np.float32), np.empty(leading * components, np.float32)
    flat = factors.reshape(leading + 1, len(whitened))
    for i in range(len(rows)):
        if not standardise(rows[i], units, row):
            continue
        for a in range(d):
            value = np.float32(0)
            for j in range(d):
                value += axes[a, j] * row[j]
            turned[a] = value
        # The factors are triangular, with the means last; all components advance in one long loop.
        for c in range(len(whitened)):
            whitened[c] = flat[leading, c]
        for j in range(leading):
            value = turned[j]
            for c in range(np.uint64(j * components), np.uint64(len(whitened))):
                whitened[c] += flat[j, c] * value
        for c in range(components):
            energy = costs[c]
            for a in range(leading):
                energy += whitened[np.uint64(a * components + c)] ** 2
            energies[c] = energy
        total, first = 0.0, 0
        for size in sizes:
            total += soft_minimum(energies[first : first + size])
            first += size
        total /= len(sizes)
        for a in range(leading, d):
            total += 0.5 * np.float64(turned[a]) ** 2
        scores[i] = total if total < np.inf else np.inf
    return scores


def _bootstrap_mixture(rows: np.ndarray, size: int, rng: np.random.Generator) -> tuple[Any, float]:
    """A mixture fitted to a resample, and the mean log-likelihood of the rows left out of it."""
    from sklearn.mixture import GaussianMixture

    drawn, state = rng.integers(len(rows), size=len(rows)), int(rng.integers(2**32))
    mixture = GaussianMixture(size, reg_covar=_RIDGE, tol=0.05, init_params="k-means++", random_state=state)
    left_out = np.delete(rows, drawn, axis=0)
    return mixture.fit(rows[drawn]), mixture.score(left_out if len(left_out) else rows)


@dataclass(eq=False)
class EGMM(Detector):
    """The mean negative log-density, up to a constant, under Gaussian mixtures fitted by scikit-learn.

    Each size from 1 to ``max_components`` is fitted to ``resamples`` bootstrap samples of at most
    ``max_rows`` rows, and the half of the sizes that best predict the rows left out is kept. The mixtures
    span the first ``max_axes`` principal axes, and one Gaussian covers the rest.
    """

    max_components: int = setting(6, 1, 100)
    resamples: int = setting(3, 1, 1_000)
    max_axes: int = setting(24, 1, 10_000)
    max_rows: int = setting(10_000, 2, 10**9)
    _: KW_ONLY
    seed: int | None = seed_setting()

    _layout: ClassVar[Layout] = {
        "axes": (np.float32, ("d", "d")),
        "factors": (np.float32, ("leading + 1", "leading", "components")),
        "costs": (np.float32, ("components",)),
        "sizes": (np.int64, ("mixtures",)),
    }
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        rng, leading = np.random.default_rng(self.seed), min(self.max_axes, rows.shape[1])
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        variances, axes = variances[::-1], axes.T[::-1].copy()
        axes[leading:] /= np.sqrt(variances[leading:, None] + _RIDGE)
        turned = subsample(rows, self.max_rows, rng) @ axes[:leading].T

        sizes = range(1, min(self.max_components, len(turned) // 2) + 1)
        fits = [[_bootstrap_mixture(turned, size, rng) for _ in range(self.resamples)] for size in sizes]
        fits.sort(key=lambda group: -sum(likelihood for _, likelihood in group))
        kept = [mixture for group in fits[: (len(fits) + 1) // 2] for mixture, _ in group]

        roots, means, weights = (
            np.concatenate([getattr(mixture, name) for mixture in kept])
            for name in ("precisions_cholesky_", "means_", "weights_")
        )
        costs = -np.log(weights) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        factors = np.concatenate([roots, -means[:, None] @ roots], axis=1).transpose(1, 2, 0) / np.sqrt(2)
        return {
            "axes": axes,
            "factors": factors,
            "costs": costs - costs.min(),
            "sizes": np.array([mixture.n_components for mixture in kept]),
        }

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        (with_mean, leading, components), sizes = model["factors"].shape, model["sizes"].tolist()
        fits_axes = with_mean == leading + 1 and leading <= len(model["axes"])
        return fits_axes and min(sizes) >= 1 and sum(sizes) == components and model["costs"].min() >= 0
