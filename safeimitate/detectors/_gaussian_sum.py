"""The form that RKDE, OCSVM and SVDD share: a weighted sum of Gaussian bumps on training rows."""

from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout
from ._distances import squared_distances
from ._scaling import standardise

_BLOCK = 256


@kernel
def decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to 1e-5 and floored at exp(-32), in arithmetic that vectorises, unlike exp."""
    t, one = min(x, np.float32(32)) * np.float32(-1 / 32), np.float32(1)
    value = one
    for order in range(9, 0, -1):
        value = one + value * t * np.float32(1 / order)
    for _ in range(5):
        value *= value
    return value


@kernel
def soft_minimum(energies: np.ndarray) -> float:
    """-log Σ exp(-energy) over float32 energies that are not negative, without underflow."""
    bits = energies.view(np.uint32)  # such floats sort as their bits do, and integer minima vectorise
    lowest = bits[0]
    for i in range(len(bits)):
        lowest = min(lowest, bits[i])
    least, total = np.uint32(lowest).view(np.float32), np.float32(0)
    for i in range(len(energies)):
        total += decay(energies[i] - least)
    return least - np.log(np.float64(total)) if least < np.inf else np.inf


@kernel
def _score(
    rows: np.ndarray, units: np.ndarray, centres: np.ndarray, costs: np.ndarray, gamma: np.ndarray
) -> np.ndarray:
    blocks, d, size = centres.shape
    scores, usable = np.full(len(rows), np.inf), np.empty(32, np.bool_)
    at_once = min(len(rows), 32)
    standard, energies = np.empty((at_once, d), np.float32), np.empty((at_once, blocks, size), np.float32)
    for start in range(0, len(rows), 32):
        count = min(32, len(rows) - start)
        for i in range(count):
            usable[i] = standardise(rows[start + i], units, standard[i])
        for block in range(blocks):  # each block serves many rows while it is in the cache
            for i in range(count):
                out, factor = energies[i, block], gamma[0]
                squared_distances(centres[block], standard[i], out)
                for j in range(size):
                    out[j] = factor * out[j] + costs[block, j]
        for i in range(count):
            if usable[i]:
                scores[start + i] = soft_minimum(energies[i].ravel())
    return scores


def kernel_gamma(rows: np.ndarray, sharpness: float) -> float:
    """γ of the kernel exp(-γ |x - y|²): ``sharpness`` over the total variance, which may be zero."""
    return sharpness / max(rows.var(axis=0).sum(), 1e-2)


class GaussianSum(Detector):
    """Scores -log Σ wᵢ exp(-γ |x - xᵢ|²). It ranks rows as the sum does, and grows where that underflows."""

    _layout: ClassVar[Layout] = {
        "centres": (np.float32, ("blocks", "d", "size")),
        "costs": (np.float32, ("blocks", "size")),  # -log(weight)
        "gamma": (np.float32, (1,)),
    }
    _score = staticmethod(_score)

    @staticmethod
    def _arrays(centres: np.ndarray, weights: np.ndarray, gamma: float) -> Arrays:
        centres, weights = centres[weights > 0], weights[weights > 0]
        padding = -len(centres) % _BLOCK
        costs = np.pad(np.log(weights.sum() / weights), (0, padding), constant_values=1e38)
        blocks = np.pad(centres, ((0, padding), (0, 0))).reshape(-1, _BLOCK, centres.shape[1])
        return {
            "centres": blocks.swapaxes(1, 2),
            "costs": costs.reshape(-1, _BLOCK),
            "gamma": np.array([gamma]),
        }

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        return model["costs"].min() >= 0 and model["gamma"][0] > 0
