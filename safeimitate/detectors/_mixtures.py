"""Many Gaussian mixtures at once: their densities, and their fitting by expectation-maximisation.

The components of all the mixtures stand side by side, and ``sizes`` says how many each mixture has. Component
c gives a row x the energy ``costs[c] + |(x, 1) @ factors[..., c]|²``, which is -log(weight × density) up to a
constant. Its factor is upper triangular, with one more line for the mean. Rows go in blocks (d, LANES).
"""

import numpy as np

from .._compile import inlined, kernel
from ._distances import squared_distances
from ._gaussian_sum import decay
from ._lanes import LANES, add_matrix_product, add_product, load, repeat, round_up, store

# Added to every variance, in standardised units: repeated rows and constant columns have none of their own.
RIDGE = 1e-2
# So is this share of the mean square: more than single precision loses of a far cluster's spread.
_ROUNDING = 1e-5
# A mixture is finished once a round gains less than this in mean log-likelihood.
_TOLERANCE = 0.05
_MOST_ROUNDS = 100


@inlined
def _log(x: np.float32) -> np.float32:
    """log(x) for 1 <= x <= 100, to 1e-5, in arithmetic that vectorises, unlike log."""
    # It is 8 log(root), and log(root) = 2 (z + z³/3 + z⁵/5 + ...).
    root, one = np.sqrt(np.sqrt(np.sqrt(x))), np.float32(1)
    z, series = (root - one) / (root + one), np.float32(0)
    for power in range(9, 0, -2):
        series = series * z * z + np.float32(16 / power)
    return series * z


@inlined
def _soften(shares: np.ndarray, surprise: np.ndarray, total: np.ndarray) -> None:
    """Turn one mixture's energies into its components' shares of each row, and write -log of its density."""
    for i in range(LANES):
        surprise[i], total[i] = np.inf, 0
    for c in range(len(shares)):
        for i in range(LANES):
            surprise[i] = shares[c, i] if shares[c, i] < surprise[i] else surprise[i]
    for c in range(len(shares)):
        for i in range(LANES):
            shares[c, i] = decay(shares[c, i] - surprise[i])
            total[i] += shares[c, i]
    for i in range(LANES):
        surprise[i] -= _log(total[i])
    for c in range(len(shares)):
        for i in range(LANES):
            shares[c, i] /= total[i]


@kernel
def evaluate(
    block: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
    sizes: np.ndarray,
    shares: np.ndarray,
    surprise: np.ndarray,
) -> None:
    """Fill ``shares`` (components, LANES) and ``surprise`` (mixtures, LANES) for a block of rows."""
    d = factors.shape[1]
    for c in range(len(costs)):
        energy = repeat(costs[c])
        for a in range(0, d, 2):  # two axes share each load of the rows
            b = min(a + 1, d - 1)
            first, second = repeat(factors[d, a, c]), repeat(factors[d, b, c])
            for j in range(b + 1):
                values = load(block, j, 0)
                first = add_product(first, repeat(factors[j, a, c]), values)
                second = add_product(second, repeat(factors[j, b, c]), values)
            energy = add_product(energy, first, first)
            if b > a:
                energy = add_product(energy, second, second)
        store(shares, c, 0, energy)
    start, total = 0, np.empty(LANES, np.float32)
    for mixture, size in enumerate(sizes):
        _soften(shares[start : start + size], surprise[mixture], total)
        start += size


@kernel
def _expect(
    blocks: np.ndarray, draws: np.ndarray, factors: np.ndarray, costs: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each component's weighted sums of (x, 1)ᵀ(x, 1), as a lower triangle, and the rows' surprise."""
    lines, owners = blocks.shape[1], np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
    pairs, width = lines * (lines + 1) // 2, round_up(len(costs), LANES)
    moments, weights = np.zeros((pairs, width), np.float32), np.zeros((LANES, width), np.float32)
    shares, products = np.zeros((len(costs), LANES), np.float32), np.zeros((pairs, LANES), np.float32)
    surprise = np.empty((len(blocks), len(sizes), LANES), np.float32)
    for at, block in enumerate(blocks):
        evaluate(block, factors, costs, sizes, shares, surprise[at])
        for i in range(LANES):
            for c in range(len(owners)):
                weights[i, c] = shares[c, i] * draws[at, owners[c], i]
        for a in range(lines):
            for b in range(a + 1):
                product = add_product(repeat(0), load(block, a, 0), load(block, b, 0))
                store(products, a * (a + 1) // 2 + b, 0, product)
        add_matrix_product(moments, products, weights)
    return moments[:, : len(costs)].copy(), surprise


@kernel
def _maximise(moments: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The factors and costs that go with the sums of :func:`_expect`."""
    components, last = moments.shape[1], d * (d + 1) // 2
    mass = moments[-1].astype(np.float64)
    means = moments[last : last + d] / mass
    covariance, factors = np.empty((d, d, components)), np.zeros((d + 1, d, components))
    for a in range(d):
        for b in range(a + 1):
            for c in range(components):
                square = moments[a * (a + 1) // 2 + b, c] / mass[c]
                ridge = RIDGE + _ROUNDING * square if a == b else 0.0
                covariance[b, a, c] = square - means[a, c] * means[b, c] + ridge
    # Gram-Schmidt: axis a, less what the whitened axes before it predict of it, over the spread that is left.
    costs, overlap = -np.log(mass), np.empty(components)
    for a in range(d):
        variance = covariance[a, a].copy()
        factors[a, a] = 1
        for b in range(a):
            overlap[:] = 0
            for j in range(b + 1):
                for c in range(components):
                    overlap[c] += factors[j, b, c] * covariance[j, a, c]
            for j in range(b + 1):
                for c in range(components):
                    factors[j, a, c] -= overlap[c] * factors[j, b, c]
            for c in range(components):
                variance[c] -= overlap[c] ** 2
        spread = np.sqrt(np.maximum(variance, RIDGE))
        costs += np.log(spread)
        for j in range(a + 1):
            for c in range(components):
                factors[j, a, c] /= spread[c]
                factors[d, a, c] -= factors[j, a, c] * means[j, c]
    return (factors / np.sqrt(2)).astype(np.float32), costs.astype(np.float32)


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


def _in_blocks(lines: np.ndarray) -> np.ndarray:
    """An array (lines, n) as blocks (lines, LANES), filled up with zeros."""
    padded = np.zeros((len(lines), round_up(lines.shape[1], LANES)), np.float32)
    padded[:, : lines.shape[1]] = lines
    return padded.reshape(len(lines), -1, LANES).swapaxes(0, 1).copy()


def fit_mixtures(rows: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Fit a mixture of each size to a bootstrap sample of its own, which is a weight on every row.

    Returns the factors, the costs, and each mixture's mean surprise at the rows left out of its sample.
    """
    n, d = rows.shape
    lines = np.ones((d + 1, n), np.float32)
    lines[:d] = rows.T
    samples = rng.integers(n, size=(len(sizes), n))
    draws = np.array([np.bincount(sample, minlength=n) for sample in samples], np.float32)
    chosen = [_spread_out(lines[:d], draws[m], rng.random((size, 3))) for m, size in enumerate(sizes)]
    # Each component starts as a narrow Gaussian on its seed, so the first round gives it the nearest rows.
    seeds, (a, b) = lines[:, np.concatenate(chosen)], np.tril_indices(d + 1)
    factors, costs = _maximise(np.ascontiguousarray(seeds[a] * seeds[b]), d)

    left_out = (draws == 0) | draws.all(axis=1, keepdims=True)  # if no row is, all stand in
    blocks, drawn, unseen = map(_in_blocks, (lines, draws / n, left_out / left_out.sum(axis=1)[:, None]))
    (losses, unseen_losses), active = np.full((2, len(sizes)), np.inf), np.ones(len(sizes), bool)
    for _ in range(_MOST_ROUNDS):
        own, weights = np.repeat(active, sizes), drawn.compress(active, axis=1)
        moments, surprise = _expect(blocks, weights, factors.compress(own, axis=2), costs[own], sizes[active])
        factors[..., own], costs[own] = _maximise(moments, d)
        unseen_losses[active] = np.einsum("bmi,bmi->m", surprise, unseen[:, active])
        previous = losses.copy()
        losses[active] = np.einsum("bmi,bmi->m", surprise, weights)
        active = previous - losses >= _TOLERANCE
        if not active.any():
            break
    return factors, costs, unseen_losses
