"""An ensemble of Gaussian mixtures (Emmott, Das, Dietterich, Fern and Wong)."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from .._compile import inlined, kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting, subsample
from ._mixtures import RIDGE, fit_mixtures
from ._scaling import standardise


@inlined
def _whiten(row: np.ndarray, axes: np.ndarray, factors: np.ndarray, out: np.ndarray) -> float:
    """Write ``(turned row, 1) @ factors`` to ``out``, and give the energy along the axes that are left."""
    (leading, components), rest = out.shape, 0.0
    lines, flat = factors.reshape(leading + 1, out.size), out.reshape(out.size)
    for at in range(len(flat)):
        flat[at] = lines[leading, at]
    for j in range(len(axes)):
        turned = np.float32(0)
        for column in range(len(row)):
            turned += axes[j, column] * row[column]
        if j < leading:
            for at in range(np.uint64(j * components), np.uint64(len(flat))):  # the factors are triangular
                flat[at] += turned * lines[j, at]
        else:
            rest += 0.5 * np.float64(turned) ** 2
    return rest


@inlined
def _mean_surprise(energies: np.ndarray, sizes: np.ndarray) -> float:
    """The mean over the mixtures of -log Σ exp(-energy)."""
    start, total = 0, 0.0
    for size in sizes:
        least, density = np.float32(np.inf), np.float32(0)
        for energy in energies[start : start + size]:
            least = min(least, energy)
        for energy in energies[start : start + size]:
            density += np.exp(max(least - energy, np.float32(-32)))
        start, total = start + size, total + least - np.log(density)
    return total / len(sizes)


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    axes: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    scores, row = np.full(len(rows), np.inf), np.empty(rows.shape[1], np.float32)
    whitened, energies = np.empty_like(factors[0]), np.empty_like(costs)
    for i in range(len(rows)):
        if standardise(rows[i], units, row):
            rest = _whiten(row, axes, factors, whitened)
            for c in range(len(costs)):
                energies[c] = costs[c]
            for a in range(len(whitened)):
                for c in range(len(costs)):
                    energies[c] += whitened[a, c] ** 2
            scores[i] = np.fmin(rest + _mean_surprise(energies, sizes), np.inf)  # NaN counts as infinity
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
            "factors": np.moveaxis(factors[components], 0, -1),
            "costs": costs[components] - costs[components].min(),
            "sizes": sizes[kept],
        }

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        (with_mean, leading, components), sizes = model["factors"].shape, model["sizes"].tolist()
        fits_axes = with_mean == leading + 1 and leading <= len(model["axes"])
        return fits_axes and min(sizes) >= 1 and sum(sizes) == components and model["costs"].min() >= 0
