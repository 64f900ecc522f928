"""Linear relations among the sensors and the executed actions, which a few hundred rows are enough to learn.

Each step gives two residuals per column:

- The innovation: what an autoregression on the last two rows leaves, whitened across the columns. Correlated
  sensors err together, so a fault that is small for each can be large for their difference.
- The parity residual: the column against all the others and their recent past, but not its own. An
  autoregression follows a slow fault, and this does not.

Many columns are split into blocks of related ones, so that a step's cost is bounded.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined, kernel
from safeimitate.models.dynamics._blocks import group
from safeimitate.models.inputs._sampling import wrapped
from safeimitate.storage import TINY, expect

WARM_UP = 2  # rows before the first residuals
_FEATURES = 4  # per column: its change; then, a step ago, its level, its change, and its lead on its average
_KEPT = np.float32(1 - 1 / 8)  # of that lead, from one step to the next
_ROWS_PER_COLUMN = 6
_LEAST_RIDGE = 1e-3  # against summed squares, so that an exact law stays nearly exact
_PARITY_RIDGE = 1e-3  # of each feature's variance
_LEAST_VARIANCE = 1e-9  # of a residual, in standard units: a little above rounding


class Roles(NamedTuple):
    """Per column: whether it is an input of the innovations, and has one; then the same for parity.

    A column's ``slack`` is noise that it is taken to have, so that nothing rests on its finer details.
    """

    used: np.ndarray
    forecast: np.ndarray
    related: np.ndarray
    balanced: np.ndarray
    period: np.ndarray
    slack: np.ndarray


class Relations(NamedTuple):
    """The first two are (blocks, size). A block is padded with the number of columns."""

    columns: np.ndarray
    period: np.ndarray
    weights: np.ndarray  # (blocks, features + 1, innovations and parity residuals)
    moments: np.ndarray  # the features' summed products, from which learning can go on

    def checked(self, count: int) -> "Relations":
        """As read from a file, for ``count`` columns."""
        blocks, size = self.columns.shape if self.columns.ndim == 2 else (-1, -1)
        features = _FEATURES * size + 1
        expect("the relations", np.int64, (blocks, size), self.columns, low=0, high=count)
        expect("the relations", float, (blocks, size), self.period, low=TINY, high=np.inf)
        expect("the relations", np.float32, (blocks, features, 2 * size), self.weights)
        expect("the relations", float, (blocks, features, features), self.moments)
        return self


def recent_space(relations: Relations, *slots: int) -> tuple[np.ndarray, np.ndarray]:
    """What `remember` keeps: each block's last row, with one more as scratch space, and its features."""
    blocks, size = relations.columns.shape
    return np.zeros((*slots, blocks + 1, size)), np.zeros((*slots, blocks, _FEATURES * size), np.float32)


@disjoint
def _shift(
    period: Any, values: Any, first: bool, last: Any, change: Any, level: Any, earlier: Any, lead: Any
) -> None:
    for i in range(len(last)):
        # The constant keeps a lead that dies away from becoming denormal, and so slow.
        led, changed = (
            _KEPT * (lead[i] + change[i]) + np.float32(1e-20),
            wrapped(values[i] - last[i], period[i]),
        )
        lead[i], earlier[i], level[i] = np.float32(0) if first else led, change[i], last[i]
        change[i], last[i] = 0.0 if first else changed, values[i]


@inlined
def remember(
    relations: Relations, row: np.ndarray, first: bool, last: np.ndarray, features: np.ndarray
) -> None:
    """Take a ``row``, with a 0 after its columns, into each block's features."""
    size, values = last.shape[1], last[-1]
    for block, columns in enumerate(relations.columns):
        for i in range(size):
            values[i] = row[np.uint64(columns[i])]
        own = features[block]
        parts = own, own[size:], own[2 * size :], own[3 * size :]
        _shift(relations.period[block], values, first, last[block], *parts)


@kernel
def _show_rows(relations: Relations, rows: np.ndarray, recent: tuple, out: np.ndarray) -> None:
    for t in range(len(rows)):
        remember(relations, rows[t], t == 0, recent[0], recent[1])
        for block in range(len(out)):
            for i in range(out.shape[2] - 1):
                out[block, t, i] = recent[1][block, i]


def _features(relations: Relations, episodes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """For each episode, (blocks, steps, features + 1)."""
    for rows in episodes:
        out = np.ones((len(relations.weights), len(rows), relations.weights.shape[1]), np.float32)
        _show_rows(relations, np.pad(rows, [(0, 0), (0, 1)]), recent_space(relations), out)
        yield out[:, WARM_UP:]


def residuals_in(relations: Relations, episodes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each episode's rows, (steps, blocks, 2 * size): the innovations, then the parity residuals.

    Each is in units of its spread in training.
    """
    return [(own @ relations.weights).swapaxes(0, 1) for own in _features(relations, episodes)]


def _moments(relations: Relations, episodes: Sequence[np.ndarray]) -> np.ndarray:
    exact = (own.astype(float) for own in _features(relations, episodes))
    return sum((own.swapaxes(1, 2) @ own for own in exact), np.zeros(relations.moments.shape))


def _innovations(sums: np.ndarray, targets: np.ndarray, inputs: np.ndarray, rows: float) -> np.ndarray:
    """Weights for whitened residuals, each of which stays nearest to its own column (ZCA)."""
    weights = np.eye(len(sums))[:, targets]
    ridged = sums[np.ix_(inputs, inputs)] + _LEAST_RIDGE * np.eye(len(inputs))
    weights[inputs] = -np.linalg.solve(ridged, sums[np.ix_(inputs, targets)])
    covariance = weights.T @ sums @ weights / rows + _LEAST_VARIANCE * np.eye(len(targets))
    spread = np.sqrt(np.diag(covariance).clip(_LEAST_VARIANCE))
    variances, axes = np.linalg.eigh(covariance / spread / spread[:, None])
    return weights / spread @ (axes / np.sqrt(variances.clip(_LEAST_VARIANCE))) @ axes.T


def _parities(covariance: np.ndarray, targets: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Weights for each target's level less its regression on other columns' features, from one inverse."""
    size, known = len(covariance) // _FEATURES, covariance * np.outer(inputs, inputs)
    precision = np.linalg.inv(known + np.diag(_PARITY_RIDGE * np.diag(known).clip(0) + _LEAST_VARIANCE))
    own = targets[:, None] + size * np.arange(_FEATURES)
    # A level is the change plus the last level.
    level = np.linalg.inv(precision[own[..., None], own[:, None]])[..., :2].sum(axis=2)
    weights = (precision[:, own] * level).sum(axis=2)
    return weights / (np.sqrt((weights * (covariance @ weights)).sum(axis=0).clip(0)) + 1e-4)


def solved(relations: Relations, roles: Roles, moments: np.ndarray) -> Relations:
    """With the weights that these ``moments`` give."""
    weights, size = np.zeros(relations.weights.shape), relations.columns.shape[1]
    for block, columns in enumerate(relations.columns):
        used, forecast, related, balanced = (np.append(role, False)[columns] for role in roles[:4])
        levelled = used & np.isinf(relations.period[block])  # an angle's level means nothing
        rows = moments[block, -1, -1]
        mean = moments[block, -1, :-1] / rows
        sums, own = moments[block, :-1, :-1] - rows * np.outer(mean, mean), weights[block, :-1]
        sums += rows * np.diag(np.tile(np.append(roles.slack, 0)[columns], _FEATURES) ** 2)
        # A change that is not forecast, such as a switch's, explains the others.
        inputs = np.flatnonzero([used & ~forecast, levelled, used, used & False])
        own[:, :size][:, forecast] = _innovations(sums, np.flatnonzero(forecast), inputs, rows)
        targets, known = np.flatnonzero(balanced & levelled), np.tile(related & levelled, _FEATURES)
        own[:, size + targets] = _parities(sums / rows, targets, known)
        weights[block, -1] = -mean @ own
    return relations._replace(weights=weights.astype(np.float32), moments=moments)


def _loss(relations: Relations, held_out: Sequence[np.ndarray]) -> float:
    """The innovations' negative log-likelihood per step, with heavy tails so that no one event decides."""
    size = relations.columns.shape[1]
    found = np.concatenate(residuals_in(relations, held_out))[..., :size]
    loss = 2.5 * np.log1p(np.square(found, dtype=float) / 4).sum() / max(len(found), 1)
    for weights in relations.weights[:, :size, :size]:
        live = weights.any(axis=0)
        loss -= np.linalg.slogdet(weights[np.ix_(live, live)].astype(float))[1]
    return float(loss)


def reaction(relations: Relations, causes: np.ndarray) -> np.ndarray:
    """The share of each column's change that follows from the last change of the ``causes``.

    Both are (blocks, size).
    """
    shares, size = np.zeros(causes.shape), causes.shape[1]
    for share, moments, own in zip(shares, relations.moments, causes, strict=True):
        inputs = 2 * size + np.flatnonzero(own)
        products, squares = moments[inputs, :size], np.diag(moments)[:size] + _LEAST_RIDGE
        ridged = moments[np.ix_(inputs, inputs)] + _LEAST_RIDGE * np.eye(len(inputs))
        share[:] = (products * np.linalg.solve(ridged, products)).sum(axis=0) / squares
    return shares


def fit_relations(
    roles: Roles, episodes: Sequence[np.ndarray], held_out: Sequence[np.ndarray], known: Relations | None
) -> Relations:
    """From (steps, columns) rows, and from those behind ``known`` if they help on the ``held_out`` ones."""
    rows = sum(max(len(own) - WARM_UP, 0) for own in episodes)
    if known is not None and known.columns.size:
        new = _moments(known, episodes)
        # Another policy keeps other relations between states and actions.
        choices = [known.moments + new, new][: 1 + (rows >= _ROWS_PER_COLUMN * known.columns.shape[1])]
        return min((solved(known, roles, own) for own in choices), key=lambda own: _loss(own, held_out))
    columns = group(episodes, np.flatnonzero(roles.used & roles.forecast.any()), rows // _ROWS_PER_COLUMN)
    (blocks, size), period = columns.shape, np.append(roles.period, np.inf)[columns]
    shape = blocks, _FEATURES * size + 1
    blank = Relations(columns, period, np.zeros((*shape, 2 * size), np.float32), np.zeros((*shape, shape[1])))
    return solved(blank, roles, _moments(blank, episodes))
