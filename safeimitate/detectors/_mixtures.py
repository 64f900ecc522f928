"""Many Gaussian mixtures fitted at once by expectation-maximisation, where scikit-learn fits one at a time.

The components of all the mixtures stand side by side, and ``sizes`` says how many each mixture has. Component
c gives a row x the energy ``costs[c] + |(x, 1) @ factors[c]|²``, which is -log(weight × density) up to a
constant. Its factor is upper triangular, with one more line for the mean.
"""

import numpy as np

from .._compile import kernel
from ._distances import squared_distances

# Added to every variance, in standardised units: repeated rows and constant columns have none of their own.
RIDGE = 1e-2
# A mixture is finished once a round gains less than this in mean log-likelihood.
_TOLERANCE = 0.05
_MOST_ROUNDS = 100
_ROWS_AT_ONCE = 256  # their products stay in the cache


def _expect(
    lines: np.ndarray, draws: np.ndarray, factors: np.ndarray, costs: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each component's weighted sum of (x, 1)ᵀ(x, 1), and each mixture's -log density at each row.

    Energies and sums are both linear in the products of a row's entries, so each is one matrix product.
    """
    a, b = np.tril_indices(len(lines))
    forms = (factors @ factors.swapaxes(1, 2))[:, a, b] * np.where(a == b, 1, 2)
    forms[:, -1] += costs
    owners = np.repeat(np.arange(len(sizes)), sizes)
    sums, surprise = np.zeros(forms.shape), np.empty(draws.shape)
    for start in range(0, lines.shape[1], _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        products = lines[a, part] * lines[b, part]
        energies = forms @ products
        least = np.minimum.reduceat(energies, sizes.cumsum() - sizes)
        # The floor leaves every component some weight.
        shares = np.exp(np.maximum(least[owners] - energies, -32))
        totals = np.add.reduceat(shares, sizes.cumsum() - sizes)
        surprise[:, part] = least - np.log(totals)
        sums += (shares * (draws[:, part] / totals)[owners]) @ products.T
    moments = np.empty((len(costs), len(lines), len(lines)))
    moments[:, a, b] = moments[:, b, a] = sums
    return moments, surprise


def _maximise(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors and costs that go with the sums of :func:`_expect`."""
    mass = moments[:, -1:, -1:]
    means, squares = moments[:, -1:, :-1] / mass, moments[:, :-1, :-1] / mass
    roots = np.linalg.cholesky(squares - means.swapaxes(1, 2) * means + RIDGE * np.eye(means.shape[2]))
    whitening = np.linalg.inv(roots.swapaxes(1, 2)) / np.sqrt(2)
    costs = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1) - np.log(mass.ravel())
    return np.concatenate([whitening, -means @ whitening], axis=1), costs


@kernel
def _spread_out(columns: np.ndarray, draws: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The rows that seed one mixture, by greedy k-means++.

    Each seed is the best of a few rows, drawn by squared distance with a line of the uniform ``chances``.
    """
    n, chosen = columns.shape[1], np.empty(len(chances), np.int64)
    gaps, odds = np.full(n, np.float32(1e20)), np.empty(n)
    tried, best = np.empty(n, np.float32), np.empty(n, np.float32)
    for c in range(len(chances)):
        total, least = 0.0, np.float32(np.inf)
        for i in range(n):
            total += draws[i] * gaps[i]
            odds[i] = total
        for chance in chances[c] if c else chances[0, :1]:
            row = min(np.searchsorted(odds, chance * total, side="right"), n - 1)
            squared_distances(columns, columns[:, row].copy(), tried)
            left = np.float32(0)
            for i in range(n):
                tried[i] = min(tried[i], gaps[i])
                left += draws[i] * tried[i]
            if left < least:
                chosen[c], least, best, tried = row, left, tried, best
        gaps, best = best, gaps
    return chosen


def fit_mixtures(rows: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Fit a mixture of each size to a bootstrap sample of its own, which is a weight on every row.

    Returns the factors, the costs, and each mixture's mean surprise at the rows left out of its sample.
    """
    n, lines = len(rows), np.vstack([rows.T, np.ones(len(rows))]).copy("C")
    draws = np.array([np.bincount(sample, minlength=n) for sample in rng.integers(n, size=(len(sizes), n))])
    columns, draws = lines[:-1].astype(np.float32), draws.astype(np.float32)
    chosen = [_spread_out(columns, draws[m], rng.random((size, 3))) for m, size in enumerate(sizes)]
    # Each component starts as a narrow Gaussian on its seed, so the first round gives it the nearest rows.
    seeds = lines.T[np.concatenate(chosen)]
    factors, costs = _maximise(seeds[:, :, None] * seeds[:, None])

    surprise, losses, active = np.empty(draws.shape), np.full(len(sizes), np.inf), np.ones(len(sizes), bool)
    for _ in range(_MOST_ROUNDS):
        own = np.repeat(active, sizes)
        moments, surprise[active] = _expect(
            lines, draws[active] / np.float64(n), factors[own], costs[own], sizes[active]
        )
        factors[own], costs[own] = _maximise(moments)
        previous, losses = losses, (surprise * draws).mean(axis=1)
        active = previous - losses >= _TOLERANCE
        if not active.any():
            break
    left_out = (draws == 0) | draws.all(axis=1, keepdims=True)  # if no row is, all stand in
    return factors, costs, surprise.mean(axis=1, where=left_out)
