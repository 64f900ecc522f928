"""Trains pairs of experts to take the demonstrated action, and to agree: co-regularised least squares.

Experts that merely imitate would disagree wherever one's evidence is the poorer. Made to agree, they keep to
what both kinds of evidence tell, and so part only when one of the two has gone wrong.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.models.experts._experts import MEMBERS, MEMORY, MOST_QUESTIONS, Experts, answers, features
from safeimitate.models.experts._groups import find_groups
from safeimitate.models.inputs._layout import Layout
from safeimitate.models.inputs._units import Steps
from safeimitate.models.parts._products import quantised
from safeimitate.models.training._stages import one_thread

_AGREEMENT = 300.0  # the weight of a pair's squared difference, against an expert's squared error
_AGREEMENT_IN_GAIN = 4.0
_RIDGES = (3e-4, 3e-2, 3.0, 300.0)
_CONTEXT_LAGS, _GROUP_LAGS = (1, 2, 4, 8), (0, 1, 4)
_MOST_STRAIGHT, _LEAST_BENT = 32, 12  # features of a state, over all groups
_LANES = 8  # the processor works on this many features at once, and is slow on any left over
_PIECE, _MOST_PIECES = 32, 256  # steps to learn from, and how many such pieces
_LEAST_ERROR = 0.02**2
_ACTION = -1  # in place of a group, for the features that hold the last action

View = dict[int, np.ndarray]  # by lag: which features an expert sees


class _Sample(NamedTuple):
    """Pieces of episodes, end to end. ``rows`` are the steps that have `MEMORY` others before them."""

    shown: np.ndarray
    controls: np.ndarray
    rows: np.ndarray


def _sample(layout: Layout, episodes: Sequence[Steps], rng: np.random.Generator) -> _Sample | None:
    units = layout.units
    pieces = [
        (steps, slice(first - MEMORY, min(first + _PIECE, len(steps.actions))))
        for steps in episodes
        for first in range(MEMORY, len(steps.actions), _PIECE)
    ]
    if len(pieces) < MEMBERS:
        return None
    pieces = [pieces[index] for index in np.sort(rng.permutation(len(pieces))[:_MOST_PIECES])]
    states = units.states(np.concatenate([steps.observations[part] for steps, part in pieces]))
    controls = units.controls(np.concatenate([steps.actions[part] for steps, part in pieces]))
    ages = np.concatenate([np.arange(part.stop - part.start) for _, part in pieces])
    shown = states.clip(*layout.plausible).clip(units.low, units.high)
    return _Sample(shown, controls, np.flatnonzero(ages >= MEMORY))


def _questions(layout: Layout, controls: np.ndarray) -> np.ndarray:
    """Of the watched dimensions and their choices, those that vary most. Two choices are one question."""
    classes, found = layout.units.classes, []
    for k in np.flatnonzero(layout.watched):
        if not classes[k]:
            found.append((controls[:, k].var(), k, 0))
            continue
        choices, counts = np.unique(controls[:, k].clip(0, classes[k] - 1), return_counts=True)
        shares = counts / len(controls)
        found += [*zip(shares * (1 - shares), [k] * len(shares), choices, strict=True)][len(shares) == 2 :]
    kept = [question for spread, *question in sorted(found, reverse=True)[:MOST_QUESTIONS] if spread > 1e-12]
    return np.array(sorted(kept), np.int64).reshape(-1, 2)


def _basis(states: np.ndarray, taken: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most ``size`` directions: those that go with the action, and those in which the states vary most."""
    if states.shape[1] <= size:
        return np.eye(states.shape[1])
    stride = -(-len(states) // 2000)
    states, taken = states[::stride] - states.mean(axis=0), taken[::stride, : size // 2]
    varied = rng.normal(size=(states.shape[1], size - taken.shape[1]))
    for _ in range(2):
        varied = np.linalg.qr(states.T @ (states @ varied))[0]
    basis = np.linalg.qr(np.concatenate([states.T @ taken, varied], axis=1))[0]
    return basis / np.maximum((states @ basis).std(axis=0), 1)


def _encoder(
    shown: np.ndarray, taken: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int, np.ndarray]:
    """`Experts.encoder`, how many of its features are straight, and the one group that each of them reads."""
    count, straight, bent = groups.max() + 1, [], []
    for group in range(count):
        basis = _basis(shown[:, groups == group], taken, _MOST_STRAIGHT // count, rng)
        straight.append(np.zeros((len(groups) + 1, basis.shape[1])))
        straight[-1][:-1][groups == group] = basis
    total = _LEAST_BENT + -(sum(block.shape[1] for block in straight) + _LEAST_BENT) % _LANES
    for group, block in enumerate(straight):
        size, width = block.shape[1], (total + group) // count
        bent.append(block @ rng.normal(0, size**-0.5, (size, width)))
        bent[-1][-1] = rng.normal(size=width)
    sizes = [block.shape[1] for block in straight + bent]
    encoder = quantised(np.concatenate(straight + bent, axis=1))
    return encoder, sum(sizes[:count]), np.repeat([*range(count)] * 2, sizes)


def _pairs(sources: np.ndarray, straight: int) -> list[tuple[View, View]]:
    """What the two experts of each comparison see, given each feature's source. They share nothing."""
    action, count = sources == _ACTION, sources.max() + 1
    context = {0: action} | dict.fromkeys(_CONTEXT_LAGS, np.ones_like(action))
    pairs = [({0: np.arange(len(sources)) < straight}, context)]
    # Past actions would tell each group what the other saw.
    for group in range(count if count > 2 else count - 1):
        own = sources == group
        pairs.append((dict.fromkeys(_GROUP_LAGS, own), dict.fromkeys(_GROUP_LAGS, ~own & ~action)))
    return pairs


def _cotrain(moments: np.ndarray, size: int, split: int, taught: bool) -> tuple[np.ndarray, ...]:
    """Two experts' weights, (members, inputs, questions), and their errors, (2, questions), on centred data.

    ``moments`` are those of ``size`` inputs and then the targets, in each member's part of the rows. A member
    learns from its own part, and is judged on the next. The first expert has the inputs before ``split``. The
    second learns only to agree with it, unless it is ``taught`` the targets too.
    """
    first = np.arange(size) < split
    imitating, signs = first | taught, np.where(first, 1, -1)
    coupling = np.equal.outer(first, first) * imitating + _AGREEMENT * np.outer(signs, signs)
    curvature, slope = moments[:, :size, :size] * coupling, moments[:, :size, size:] * imitating[:, None]

    def held_out(weights: np.ndarray) -> float:
        return float(np.sum(weights * (np.roll(curvature, -1, 0) @ weights - 2 * np.roll(slope, -1, 0))))

    weights = min(
        (np.linalg.solve(curvature + ridge * np.eye(size), slope) for ridge in _RIDGES), key=held_out
    )
    unseen = np.roll(moments, -1, axis=0)

    def fit(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per question, the mean square of these weights' output, and its mean product with the target."""
        parts = unseen[:, :size, :size] @ own, unseen[:, :size, size:]
        return tuple((own * part).sum(axis=1).mean(axis=0) for part in parts)

    # The cheapest way to agree is to say little. One gain for both gives the actions their size again, unless
    # the two have nothing to agree on.
    (square, product), (difference, _) = fit(weights / 2), fit(weights * signs[:, None])
    weights *= np.clip(product / (square + _AGREEMENT_IN_GAIN * difference + 1e-30), 1, 1 + _AGREEMENT)
    variance = moments.diagonal(0, 1, 2)[:, size:].mean(axis=0)
    fits = (fit(weights * own[:, None]) for own in (first, ~first))
    return weights, np.array([variance - 2 * product + square for square, product in fits])


def _moments(values: np.ndarray, views: list[tuple], targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean products, at these rows, of the features that the views see and of the targets."""
    table = np.concatenate([*(values[rows - lag][:, seen] for _, lag, seen in views), targets], axis=1)
    return table.T @ table / len(rows)


def _trained(experts: Experts, sources: np.ndarray, sample: _Sample, taken: np.ndarray) -> Experts:
    values, usual = features(experts, sample.shown, taken), taken[sample.rows].mean(axis=0)
    centre = values[sample.rows].mean(axis=0)
    values -= centre
    parts, taps, blocks, errors = np.array_split(sample.rows, MEMBERS), [], [], []
    for index, pair in enumerate(_pairs(sources, experts.straight)):
        views = [(2 * index + side, *tap) for side, view in enumerate(pair) for tap in view.items()]
        moments = np.array([_moments(values, views, taken[rows] - usual, rows) for rows in parts])
        split = sum(seen.sum() for seen in pair[0].values())
        ends = np.cumsum([seen.sum() for _, _, seen in views])
        weights, own_errors = _cotrain(moments, ends[-1], split, taught=index > 0)
        for (expert, lag, seen), own in zip(views, np.split(weights, ends[:-1], axis=1), strict=True):
            block = np.zeros((len(centre) + 1, len(usual), MEMBERS))
            block[:-1][seen] = own.transpose(1, 2, 0)
            block[-1] = ((lag == 0) * usual - centre[seen] @ own).T
            taps.append((expert, lag))
            blocks.append(block.reshape(len(block), -1))
        errors.append(own_errors.clip(0) + _LEAST_ERROR)
    return experts._replace(
        taps=np.array(taps, np.int64),
        weights=quantised(np.concatenate(blocks, axis=1)),
        errors=np.concatenate(errors),
    )


def train_experts(layout: Layout, episodes: Sequence[Steps], rng: np.random.Generator) -> Experts:
    """There are none if the episodes are too short to give a context, or their actions never vary."""
    sample = _sample(layout, episodes, rng)
    if sample is None or not len(questions := _questions(layout, sample.controls[sample.rows])):
        return Experts.none()
    rows, shown = sample.rows[:: -(-len(sample.rows) // 2000)], sample.shown
    changes = shown[rows] - shown[rows - 1]
    # A sensor that creeps between episodes would only tell which episode this is.
    used = (shown[rows].std(axis=0) > 1e-6) & ~(layout.units.static & changes.any(axis=0))
    if not used.any():
        return Experts.none()
    taken, groups = answers(layout.units, questions, sample.controls), np.full(len(used), -1)
    with one_thread():
        groups[used] = find_groups(
            layout.sensors.names, layout.owners[used], shown[rows][:, used], changes[:, used]
        )
        encoder, straight, sources = _encoder(shown, taken, groups, rng)
        experts = Experts.none()._replace(encoder=encoder, straight=straight, questions=questions)
        return _trained(experts, np.append(sources, [_ACTION] * len(questions)), sample, taken)
