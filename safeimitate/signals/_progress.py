"""The progress signal: is the episode behind, stalled, going in circles, or overdue?

A few trees learn from successes alone when they pass through a state, and how long they then still take.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models import Forest, Layout, grow, walk, walking
from safeimitate.signals._durations import Durations, is_timed, overdue, show_task, with_tasks
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading

_ROWS = 5000
_SQUARE = 0.1  # scales the square of the time, so that it gives the spread and hardly sways the splits
_LEAST_SPREAD, _GAIN = 0.05, 0.03  # of a usual episode; a smaller gain is no progress
_STILL = 0.05  # standard deviations
_TIME, _SQUARED, _LEFT = range(3)  # what the trees give, in usual episodes


class _Weights(NamedTuple):
    """With no trees, the signal is off."""

    forest: Forest
    durations: Durations


class _Readings(NamedTuple):
    behind: Any
    stalled: Any
    still: Any
    late: Any
    overdue: Any


class _Memory(NamedTuple):
    """Per slot."""

    averages: np.ndarray  # (2, columns): the state, over a short and a long time
    left: np.ndarray  # the time left, averaged
    least: np.ndarray  # of that so far
    waited: np.ndarray  # steps since then


@disjoint
def _stillness(averages: np.ndarray, state: np.ndarray, span: float) -> float:
    """High where two averages of the state agree, as they do at rest and in small circles."""
    gap, short, long = 0.0, min(2 / span, 1.0), 1 / (1.5 * span)
    for j in range(len(state)):
        averages[0, j] += short * (state[j] - averages[0, j])
        averages[1, j] += long * (state[j] - averages[1, j])
        gap += (averages[0, j] - averages[1, j]) ** 2
    return np.log1p(1 / (np.sqrt(gap) + _STILL))


@inlined
def _step(arguments: tuple, count: int) -> None:
    _, (forest, durations), (memory, usual, features, nodes, found), inputs, readings, at = arguments
    span = min(max(usual / 8, 2.0), 50.0)
    for row in range(count):
        slot, step, task, state = inputs.slot[row], inputs.step[row], inputs.task[row], inputs.plausible[row]
        if not is_timed(durations, task, step):
            continue
        averages, out = memory.averages[slot], readings[row]
        for j in range(len(state)):
            features[j] = state[j]
        show_task(task, features, len(state))
        walk(forest, features, nodes, found)
        if inputs.fresh[row]:
            memory.left[slot], memory.least[slot] = found[_LEFT], np.inf
            for j in range(len(state)):
                averages[0, j] = averages[1, j] = state[j]

        spread = np.sqrt(max(found[_SQUARED] / _SQUARE - found[_TIME] ** 2, 0.0) + _LEAST_SPREAD**2)
        behind = (step / usual - found[_TIME]) / spread
        out[at.behind] = behind / np.sqrt(1 + 0.1 * abs(behind))
        still = _stillness(averages, state, span)
        out[at.still] = still if step > span else 0.0
        if not durations.limit:
            left = memory.left[slot] + (found[_LEFT] - memory.left[slot]) / 3
            memory.left[slot], memory.waited[slot] = left, memory.waited[slot] + 1
            if left < memory.least[slot] - _GAIN:
                memory.least[slot], memory.waited[slot] = left, 0.0
            out[at.stalled] = np.log1p(memory.waited[slot] / span)
            out[at.late] = np.log1p(max(overdue(durations, task, step + usual * left), 0.0))
            out[at.overdue] = np.log1p(max(overdue(durations, task, step + 1.0) - 1, 0.0))


class Progress(FittedSignal):
    name, step, Weights, kind, episodic = "progress", _step, _Weights, "progress", True
    lacking = "episodes with a start and an end, not parts of a long recording"

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        off = cls(layout, _Weights(Forest.of([], 3), Durations.of(layout, [])))
        return off if data.endless else off.adapt(data, rng)

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        layout, durations = self.layout, Durations.of(self.layout, data.train)
        share, features, targets = _ROWS / sum(len(own.episode) for own in data.train), [], []
        for own in data.train:
            length = len(own.episode)
            steps = np.sort(rng.permutation(length)[: max(round(share * length), 1)])
            features.append(with_tasks(layout, own, layout.units.states(own.steps.observations[steps])))
            time = steps / durations.usual
            targets.append(np.c_[time, _SQUARE * time**2, length / durations.usual - time])
        sizes = {"n_estimators": 8, "max_depth": 9, "min_samples_leaf": 8}
        trees = grow(np.concatenate(features), np.concatenate(targets), None, rng, **sizes).estimators_
        return dataclasses.replace(self, weights=_Weights(Forest.of(trees, 3), durations))

    def declare(self) -> _Readings:
        on = bool(len(self.weights.forest.roots))
        ending = Reading(steps=[1] * (on and not self.weights.durations.limit), floor=0.6, absolute=True)
        return _Readings(
            behind=Reading(steps=[4] * on, floor=1.5, absolute=True),
            stalled=ending,
            still=Reading(steps=[2] * on, floor=0.6),
            late=ending,
            overdue=dataclasses.replace(ending, floor=0.3),
        )

    def memory(self, slots: int) -> tuple:
        (forest, durations), d = self.weights, len(self.layout.owners)
        features = np.zeros(d + len(durations.centre) - 1, np.float32)
        memory = _Memory(np.zeros((slots, 2, d)), *np.zeros((3, slots)))
        return memory, durations.usual, features, walking(forest), np.zeros(3)

    def checked(self) -> Self:
        tasks = len(self.weights.durations.checked("the progress signal").centre) - 1
        self.weights.forest.checked("the progress signal", len(self.layout.owners) + tasks, 3)
        return self
