"""An ensemble of Gaussian mixtures (Emmott, Das, Dietterich, Fern and Wong)."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting, subsample
from ._lanes import LANES, add_matrix_product
from ._mixtures import RIDGE, evaluate, fit_mixtures
from ._scaling import standardise


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    axes: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    d, leading = rows.shape[1], factors.shape[1]
    scores, totals, row = np.empty(len(rows)), np.zeros(LANES), np.empty(d, np.float32)
    standard, turned = np.zeros((d, LANES), np.float32), np.zeros((d, LANES), np.float32)
    shares, surprise = np.zeros((len(costs), LANES), np.float32), np.zeros((len(sizes), LANES), np.float32)
    for start in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - start)
        for i in range(count):
            totals[i] = 0 if standardise(rows[start + i], units, row) else np.inf
            for j in range(d):
                standard[j, i] = row[j]
        turned[:] = 0
        add_matrix_product(turned, axes, standard)
        evaluate(turned, factors, costs, sizes, shares, surprise)
        for mixture in range(len(sizes)):
            for i in range(LANES):
                totals[i] += np.float64(surprise[mixture, i]) / len(sizes)
        for a in range(leading, d):
            for i in range(LANES):
                totals[i] += 0.5 * np.float64(turned[a, i]) ** 2
        for i in range(count):
            scores[start + i] = totals[i] if totals[i] < np.inf else np.inf
    return scores


@dataclass(eq=False)
class EGMM(Detector):
    """The mean negative log-density, up to a constant, under Gaussian mixtures.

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
        axes[leading:] /= np.sqrt(variances[leading:, None] + RIDGE)
        turned = subsample(rows, self.max_rows, rng) @ axes[:leading].T

        tried = np.arange(1, int(min(self.max_components, len(turned) // 2)) + 1)
        sizes = np.repeat(tried, int(self.resamples))
        factors, costs, losses = fit_mixtures(turned, sizes, rng)
        ranked = tried[losses.reshape(len(tried), -1).sum(axis=1).argsort(kind="stable")]
        kept = np.isin(sizes, ranked[: (len(tried) + 1) // 2])
        components = np.repeat(kept, sizes)
        return {
            "axes": axes,
            "factors": factors[..., components],
            "costs": costs[components] - costs[components].min(),
            "sizes": sizes[kept],
        }

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        (with_mean, leading, components), sizes = model["factors"].shape, model["sizes"].tolist()
        fits_axes = with_mean == leading + 1 and leading <= len(model["axes"])
        return fits_axes and min(sizes) >= 1 and sum(sizes) == components and model["costs"].min() >= 0
