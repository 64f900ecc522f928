"""The reduction to supervised conformal prediction: is the state known? If so, what might the expert do?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate.conformal import alarm_level, risk_threshold
from safeimitate.models import OVERFLOW, Encoded
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.signals import Action, Data, choice_surprise, control_spread
from safeimitate.spaces import Actions

_GATE_WIDENING = 0.05  # of the gate's own width, per unit of action score


class Reference(NamedTuple):
    """What `action_set` is calibrated on: the held-out steps' `_joint_score`, in episodes of ``lengths``."""

    scores: np.ndarray
    lengths: np.ndarray

    def threshold(self, alpha: float) -> float:
        remedy = "Fit on more demonstrations: one in five is held out, and at least 9 from 30 up"
        alarm_level(len(self.lengths), alpha, what="held-out demonstrations", remedy=remedy)
        return risk_threshold(np.split(self.scores, np.cumsum(self.lengths)[:-1]), alpha)


def fit_gate(unseen_state_scores: np.ndarray) -> np.ndarray:
    """The state signal's 99th percentile on unseen demonstrations, and its distance from their median."""
    median, edge = np.quantile(unseen_state_scores, [0.5, 0.99])
    return np.array([edge, max(edge - median, 1e-9)])


def _joint_score(gate: np.ndarray, state: Any, action: Any) -> Any:
    """One score for both stages, so that one threshold, and one α, covers the two in series."""
    return np.maximum(action, (state - gate[0]) / (gate[1] * _GATE_WIDENING))


def action_reference(scorer: Scorer, gate: np.ndarray, held_out: Sequence[Encoded]) -> Reference:
    watcher = scorer.replace(
        given={"action": Action.fit(scorer.layout, Data(held_out, ()), np.random.default_rng(0))}
    ).laid_out()
    joint = []
    for episode, steps in held_out:
        # What the expert did is what ran, whatever a learner had proposed.
        surprise = watcher.replay(Encoded(episode, steps._replace(proposed=steps.actions)))["readings"][:, 0]
        novelty = scorer.built_in["state"].novelty(
            scorer.layout.units.states(steps.observations[: len(surprise)])
        )
        joint.append(_joint_score(gate, novelty, surprise))
    return Reference(np.concatenate([np.zeros(0), *joint]), np.array([len(x) for x in joint], np.int64))


class ActionSet:
    """The actions that the expert might take: ``action in result``. Empty, and false, in a novel state.

    For continuous actions it is the box from ``low`` to ``high``. For discrete ones it can be iterated.
    """

    def __init__(self, actions: Actions, allowed: Sequence[np.ndarray] | None, best: np.ndarray) -> None:
        # Per dimension: the allowed values of a choice, or the two ends of an interval.
        self._actions, self._allowed, self._best = actions, allowed, best

    def __bool__(self) -> bool:
        return self._allowed is not None

    def __contains__(self, action: Any) -> bool:
        try:
            row = self._actions.encode(action, batched=False)[0]
        except ValueError:
            if np.shape(action) != self._actions.shape:
                raise
            return False
        return bool(self) and bool((self._nearest(row) == row).all())

    def __iter__(self) -> Iterator[Any]:
        if self._allowed is None:
            return iter(())
        return (self._actions.decode(np.array(row)) for row in itertools.product(*self._choices()))

    def __len__(self) -> int:
        return 0 if self._allowed is None else math.prod(map(len, self._choices()))

    def __repr__(self) -> str:
        if self._allowed is None:
            return "ActionSet(empty: the state is novel)"
        if self._actions.categorical:
            return f"ActionSet({' × '.join(str(set(map(int, values))) for values in self._allowed)})"
        return f"ActionSet(low={self.low}, high={self.high})"

    @property
    def low(self) -> Any:
        """The least action in each dimension; None if the set is empty."""
        return self._corner(0)

    @property
    def high(self) -> Any:
        """The greatest action in each dimension; None if the set is empty."""
        return self._corner(-1)

    def project(self, action: Any) -> Any:
        """The member nearest to ``action``. A choice that is not in the set becomes the clone's."""
        if self._allowed is None:
            raise ValueError(
                "The action set is empty, because the state is novel. Check it with `if result:`."
            )
        row = self._nearest(self._actions.encode(action, batched=False)[0])
        return self._actions.decode(row.clip(self._actions.low, self._actions.high))

    def _choices(self) -> Sequence[np.ndarray]:
        if not self._actions.categorical:
            raise TypeError("A set of continuous actions cannot be listed. Use its low and high.")
        return self._allowed or ()

    def _corner(self, end: int) -> Any:
        if self._allowed is None:
            return None
        row = np.array([values[end] for values in self._allowed])
        return self._actions.decode(row.clip(self._actions.low, self._actions.high))

    def _nearest(self, row: np.ndarray) -> np.ndarray:
        assert self._allowed is not None
        if self._actions.categorical:
            return np.where(
                [x in values for x, values in zip(row, self._allowed, strict=True)], row, self._best
            )
        low, high = np.transpose(self._allowed)
        return np.where(np.isnan(row), self._best, row.clip(low, high))


def action_set(scorer: Scorer, gate: np.ndarray, threshold: float, observation: Any) -> ActionSet:
    """The state gate, in series with the conformal set of actions."""
    layout, (mean, variance, best) = scorer.layout, scorer.clone().deliberate(observation)
    actions, units = layout.actions, layout.units
    with np.errstate(over="ignore", invalid="ignore"):
        state = units.states(layout.sensors.encode(observation, batched=False))
    sound = (np.abs(state) < OVERFLOW).all()
    if not sound or _joint_score(gate, scorer.built_in["state"].novelty(state)[0], 0.0) > threshold:
        return ActionSet(actions, None, best)

    allowed, first = [], 0
    for k, count in enumerate(units.classes):
        limit = threshold if layout.watched[k] else np.inf
        if count:
            surprises = [choice_surprise(mean[2], first, count, float(c)) for c in range(count)]
            allowed.append(actions.low[k] + np.flatnonzero(np.array(surprises) <= limit))
        else:
            reach = limit * control_spread(variance[2, k]) * units.action_scale[k] * (1 + 1e-9)
            allowed.append(_outwards(np.array([best[k] - reach, best[k] + reach]), actions.dtype))
        first += count
    return ActionSet(actions, allowed, best)


def _outwards(ends: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An interval widened to values of ``dtype``, so that its ends are members as actions too."""
    if dtype.kind != "f":
        return np.array([np.floor(ends[0]), np.ceil(ends[1])])
    return np.nextafter(ends.astype(dtype), np.array([-np.inf, np.inf], dtype)).astype(float)
