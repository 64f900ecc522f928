"""LODA (Pevný 2016): histograms of sparse random projections."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting
from ._scaling import standardise

# Every histogram is stored on one grid, so its number of bins is a divisor of the grid's.
_CELLS = 120
_BIN_COUNTS = [bins for bins in range(5, _CELLS + 1) if _CELLS % bins == 0]


@kernel
def _histograms(
    columns: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each projection's lower end and cells per unit, and its counts, from the rows as ``columns`` (d, n)."""
    (terms, size), position = features.shape, np.empty(columns.shape[1])
    grid, counts = np.empty((2, size)), np.zeros((size, _CELLS))
    for p in range(size):
        position[:] = 0
        for term in range(terms):
            weight, column = weights[term, p], columns[features[term, p]]
            for i in range(len(position)):
                position[i] += weight * column[i]
        low, high = position.min(), position.max()
        # The margin keeps the extreme rows inside, and gives a constant projection a width.
        margin = 1e-4 * max(high - low, 1.0)
        start, density = low - margin, _CELLS / (high - low + 2 * margin)
        grid[0, p], grid[1, p] = start, density
        for value in position:
            counts[p, min(max(int((value - start) * density), 0), _CELLS - 1)] += 1
    return grid, counts


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    grid: np.ndarray,
    surprise: np.ndarray,
) -> np.ndarray:
    size = features.shape[1]
    scores = np.full(len(rows), np.inf)
    row, position = np.empty(rows.shape[1], np.float32), np.empty(size, np.float32)
    for i in range(len(rows)):
        if not standardise(rows[i], units, row):
            continue
        position[:] = 0
        for term in range(len(features)):
            for p in range(size):
                position[p] += weights[term, p] * row[features[term, p]]
        total = outside = 0.0
        for p in range(size):
            cell = (position[p] - grid[0, p]) * grid[1, p]
            inside = cell >= 0 and cell < _CELLS
            total += surprise[p, np.uint32(cell) if inside else np.uint32(_CELLS)]
            outside += 0.0 if inside else max(-cell, cell - _CELLS)
        scores[i] = total / size + np.log1p(outside / (size * _CELLS))
    return scores


@dataclass(eq=False)
class LODA(Detector):
    """The mean of -log(probability of a row's bin) over ``projections`` random directions of √d columns each.

    Birgé and Rozenholc's rule picks each histogram's bins. Outside a histogram the score keeps growing.
    """

    projections: int = setting(100, 1, 100_000)
    _: KW_ONLY
    seed: int | None = seed_setting()

    _layout: ClassVar[Layout] = {
        "features": (np.uint32, ("terms", "projections")),
        "weights": (np.float32, ("terms", "projections")),
        "grid": (np.float32, (2, "projections")),
        "surprise": (np.float32, ("projections", _CELLS + 1)),  # the last entry is for rows outside
    }
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        (n, d), rng = rows.shape, np.random.default_rng(self.seed)
        terms = int(np.ceil(np.sqrt(d)))
        # Dealt from shuffled decks, so that every column is used about equally often.
        decks = rng.permuted(np.tile(np.arange(d), (-(-self.projections // (d // terms)), 1)), axis=1)
        hands = decks[:, : d // terms * terms].reshape(-1, terms)[: self.projections]
        features = np.ascontiguousarray(hands.T, np.uint32)
        weights = rng.standard_normal(features.shape, np.float32)
        grid, counts = _histograms(rows.T.copy(), features, weights)

        best, surprise = np.full(self.projections, -np.inf), np.empty((self.projections, _CELLS + 1))
        for bins in _BIN_COUNTS:
            binned = counts.reshape(self.projections, bins, -1).sum(axis=2)
            likelihood = (binned * np.log(np.maximum(binned, 1) * bins / n)).sum(axis=1)
            merit = likelihood - (bins - 1 + np.log(bins) ** 2.5)
            # Half a row in every bin keeps an empty one finite.
            cells = np.pad(np.repeat(binned, _CELLS // bins, axis=1), ((0, 0), (0, 1))) + 0.5
            surprise[merit > best] = np.log((n + bins / 2) / cells)[merit > best]
            best = np.maximum(best, merit)
        return {"features": features, "weights": weights, "grid": grid, "surprise": surprise}

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        return model["features"].max() < model["units"].shape[1] and model["grid"][1].min() > 0
