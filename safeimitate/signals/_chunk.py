"""The chunk signal: how much a policy's new plan contradicts its last one, where the two overlap."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import disjoint, inlined, kernel
from safeimitate.episodes import Episode
from safeimitate.models import Layout
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading
from safeimitate.storage import TINY, expect, require

NAME = "chunk"
_EPISODES, _STEPS, _MOST_STRIDE = 30, 300, 64  # on which the stride is found
_CLEARLY = 0.8  # of the gap at a stride of 1, for another to be believed
_GAP, _SPREAD, _SUMMED, _AGE = range(4)  # what is found of a chunk; its age is 0 before the first


class _Weights(NamedTuple):
    scale: np.ndarray  # per action dimension; empty while the signal is off
    stride: int  # how many of a plan's actions run in one step: several where a step is a call of the policy
    usual: np.ndarray  # of the first three that are found, the last at an episode's end
    endless: int


class _Readings(NamedTuple):
    gap: Any
    summed: Any
    spread: Any


class _Memory(NamedTuple):
    """Per slot."""

    last: np.ndarray  # the chunk, as it was given
    plans: np.ndarray  # (2, 2, horizon × dimensions): the samples' mean and spread, in it and the one before
    found: np.ndarray


def _memory(slots: int, size: int, plan: int) -> _Memory:
    return _Memory(np.zeros((slots, size)), np.zeros((slots, 2, 2, plan)), np.zeros((slots, 4)))


@disjoint
def _summarise(samples: np.ndarray, scale: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> float:
    """Write the mean and the spread of plans that lie end to end, in ``scale``s. Returns the mean spread."""
    size, count, total = len(mean), len(samples) // len(mean), 0.0
    for i in range(size):
        mean[i] = spread[i] = 0.0
    for sample in range(count):
        plan = samples[sample * size :]
        for i in range(size):
            mean[i] += plan[i] / count
    for sample in range(count if count > 1 else 0):
        plan = samples[sample * size :]
        for i in range(size):
            spread[i] += (plan[i] - mean[i]) * (plan[i] - mean[i]) / count
    for first in range(0, size, len(scale)):
        for k in range(len(scale)):
            at = np.uint64(first + k)
            mean[at], spread[at] = mean[at] / scale[k], np.sqrt(spread[at]) / scale[k]
            total += spread[at]
    return total / size


@inlined
def _take(chunk: np.ndarray, scale: np.ndarray, stride: int, memory: _Memory, slot: int) -> None:
    """Take in one step's chunk. One that repeats is still being executed, and changes nothing.

    The gap is the Wasserstein distance between Gaussians fitted to the samples, so that a policy which
    samples now one of its modes and now another does not contradict itself.
    """
    last, plans, found, changes = memory.last[slot], memory.plans[slot], memory.found[slot], 0
    for i in range(len(last)):
        changes += chunk[i] != last[i]
    if changes:
        size, a = plans.shape[2], len(scale)
        for i in range(len(last)):
            last[i] = chunk[i]
        mean, spread, old_mean, old_spread = plans[0, 0], plans[0, 1], plans[1, 0], plans[1, 1]
        for i in range(size):
            old_mean[i], old_spread[i] = mean[i], spread[i]
        found[_SPREAD], gap = _summarise(last, scale, mean, spread), 0.0
        # Plans that do not overlap must at least join up.
        shift = a * min(stride * int(found[_AGE]), size // a - 1)
        for i in range(size - shift if found[_AGE] else 0):
            gap += (mean[i] - old_mean[i + shift]) ** 2 + (spread[i] - old_spread[i + shift]) ** 2
        found[_GAP], found[_AGE] = np.sqrt(gap / (size - shift)), 1.0
        found[_SUMMED] += found[_GAP] if found[_GAP] < np.inf else 0.0
    elif found[_AGE]:
        found[_AGE] += 1


@kernel
def _replay(chunks: np.ndarray, scale: np.ndarray, stride: int, memory: _Memory) -> np.ndarray:
    found = np.zeros((len(chunks), 4))
    for t in range(len(chunks)):
        _take(chunks[t], scale, stride, memory, 0)
        for i in range(4):
            found[t, i] = memory.found[0, i]
    return found


@inlined
def _step(arguments: tuple, count: int) -> None:
    _, weights, (first, memory), inputs, readings, at = arguments
    for row in range(count):
        slot, out = inputs.slot[row], readings[row]
        if inputs.fresh[row]:
            memory.last[slot, :], memory.found[slot, :] = 0.0, 0.0
        _take(inputs.extras[row, first:], weights.scale, weights.stride, memory, slot)
        for place, which in (at.gap, _GAP), (at.spread, _SPREAD), (at.summed, _SUMMED):
            out[place] = np.log1p(memory.found[slot, which] / weights.usual[which])


class Chunk(FittedSignal):
    name, step, Weights, kind, needs_rollouts = NAME, _step, _Weights, "progress", True
    lacking = 'an extra named just "chunk", in at least 8 more successes than are needed to rank'

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        return cls(layout, _Weights(np.zeros(0), 1, np.ones(3), 0))

    def wants(self, rollouts: Sequence[Episode]) -> bool:
        return any(NAME in name for episode in rollouts for name in episode.extras or ())

    @property
    def _shape(self) -> tuple[int, int, int]:
        """Samples, horizon and action dimensions."""
        shape = self.layout.extras.shapes[NAME]
        if not 1 <= len(shape) <= 3:
            raise ValueError(
                f'The extra "chunk" must be (horizon, actions) or (samples, horizon, actions) at each step, '
                f"got shape {shape}."
            )
        return (1, 1, *shape, *[1] * (len(shape) == 1))[-3:]  # type: ignore[return-value]

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        if NAME not in self.layout.extras.shapes:
            return self
        (samples, horizon, a), extras = self._shape, self.layout.extras.only([NAME])
        actions = self.layout.actions
        if (
            not actions.absent
            and horizon == actions.size > 1
            and a not in (actions.size, *actions.shape[-1:])
        ):
            raise ValueError(
                f'The extra "chunk" has shape {extras.shapes[NAME]} at each step, but an action has '
                f"{actions.size} numbers. The horizon comes first: pass chunk.swapaxes(-1, -2)."
            )
        episodes = [extras.encode(episode) for episode, _ in [*data.train, *data.held_out][:_EPISODES]]
        if not (episodes := [chunks for chunks in episodes if np.isfinite(chunks).all()]):
            return self
        scale = np.concatenate([chunks[:_STEPS].reshape(-1, a) for chunks in episodes]).std(axis=0)
        scale = np.where(scale > 0, np.maximum(scale, 1e-3 * scale.max()), 1.0)

        def replayed(stride: int, steps: int | None) -> list[np.ndarray]:
            sizes = 1, samples * horizon * a, horizon * a
            return [_replay(chunks[:steps], scale, stride, _memory(*sizes)) for chunks in episodes]

        strides = range(1, min(max(horizon, 2), _MOST_STRIDE))
        gaps = np.array([np.concatenate(replayed(stride, _STEPS))[:, _GAP].mean() for stride in strides])
        stride = strides[gaps.argmin() if gaps.min() < _CLEARLY * gaps[0] else 0]
        found = replayed(stride, None)
        usual = np.concatenate(found)[:, :_AGE].mean(axis=0)
        usual[_SUMMED] = np.median([own[-1, _SUMMED] for own in found])
        return dataclasses.replace(self, weights=_Weights(scale, stride, usual + 1e-3, int(data.endless)))

    @property
    def extras(self) -> Sequence[str]:
        return [NAME]

    def declare(self) -> _Readings:
        on = bool(self.weights.scale.size)
        return _Readings(
            gap=Reading(steps=(2, 10) * on, floor=0.3),
            summed=Reading(steps=[1] * (on and not self.weights.endless), floor=0.15),
            spread=Reading(steps=[10] * (on and self._shape[0] > 1), floor=0.3),
        )

    def memory(self, slots: int) -> tuple:
        samples, horizon, a = self._shape
        return self.layout.extras.places[NAME].start, _memory(slots, samples * horizon * a, horizon * a)

    def checked(self) -> Self:
        scale, stride, usual, _ = self.weights
        require(stride <= _MOST_STRIDE and (not scale.size or NAME in self.layout.extras.shapes), "a chunk")
        expect("a chunk", float, (self._shape[2] if scale.size else 0,), scale, low=TINY)
        expect("a chunk", float, (3,), usual, low=TINY)
        return self
