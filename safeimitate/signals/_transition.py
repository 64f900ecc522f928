"""The transition signal: how each sensor's change differs from the dynamics' forecast."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate._pinned import Pinned
from safeimitate.models import (
    Dynamics,
    Inputs,
    Layout,
    adapt_dynamics,
    forecast,
    forecast_space,
    mended,
    train_dynamics,
    usual_spread,
)
from safeimitate.signals._action import soften
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading
from safeimitate.storage import expect

_CLIP = 2.5
_BRIEF = 4  # steps; an excursion that ends within them leaves no lasting offset
_RING = 4 * _BRIEF  # steps remembered; a power of two


class _Weights(NamedTuple):
    dynamics: Dynamics
    spread: np.ndarray  # each column's usual predicted spread


class _Readings(NamedTuple):
    largest: Any
    error: Any
    clipped: Any
    weighted: Any
    residual: Any
    along: Any
    size: Any
    smooth: Any
    repeat: Any
    lasting: Any
    jump: Any


class _Memory(NamedTuple):
    """Per slot. Step t is kept in row ``t % _RING`` of the first three."""

    shown: np.ndarray  # the plausible states
    controls: np.ndarray
    sums: np.ndarray  # of the residuals so far, in paces
    last: np.ndarray  # the state as it was read
    errors: np.ndarray
    moving: np.ndarray  # for how many steps the reading has not repeated


@inlined
def _error(residual: float, spread: float, repeat: float, moved: bool) -> tuple[float, float]:
    """A sensor's error in units of its predicted spread, and the surprise that it did, or did not, repeat."""
    z, against = residual / spread, repeat if moved else -repeat
    if against < -6:  # the usual case, where the logarithm below is all but 0
        return (z if moved else 0.0), 0.0
    surprise = min(against, 12.0) if against > 6 else np.log1p(np.exp(against))
    # A sensor that was likely to repeat has made no error by repeating.
    return (z if moved else z * (1 - np.exp(-surprise))), surprise


@inlined
def _lasting(sums: np.ndarray, step: int, j: int, residual: float, moving: int) -> float:
    """The unexplained offset that a sensor has gained, if it outlasts a glitch.

    A reading that is held, as a flag or an error code is, makes one event however long it stays. So the sums
    count only the steps from the second after a repeat.
    """
    now = sums[step % _RING, j] = sums[(step - 1) % _RING, j] + residual if moving > 1 else 0.0
    if moving <= _BRIEF + 1:
        return 0.0
    first = sums[(step - min(3 * _BRIEF, moving - 1)) % _RING, j]
    second = sums[(step - min(2 * _BRIEF, moving - 1)) % _RING, j]
    return min(abs(now - second), abs(sums[(step - _BRIEF) % _RING, j] - first))


@inlined
def _read(
    weights: _Weights, expected: Any, memory: _Memory, inputs: Inputs, row: int, out: Any, at: Any
) -> None:
    slot, pace, largest = inputs.slot[row], weights.dynamics.pace, 0.0
    errors, moving, sums = memory.errors[slot], memory.moving[slot], memory.sums[slot]
    for j in range(len(pace)):
        change = inputs.states[row, j] - memory.last[slot, j]
        residual = change - expected.change[j]
        z, surprise = _error(residual, expected.spread[j], expected.repeat[j], change != 0)
        clipped = min(max(z, -_CLIP), _CLIP)
        moving[j] = moving[j] + 1 if change else 0
        out[at.error + j], out[at.clipped + j], out[at.repeat + j] = z, clipped, surprise
        out[at.residual + j] = out[at.jump + j] = residual
        out[at.weighted + j] = clipped * min(weights.spread[j] / expected.spread[j], 1.0)
        out[at.along + j] = clipped * (expected.change[j] / (pace[j] + abs(expected.change[j])))
        out[at.size + j] = abs(soften(z))
        out[at.smooth + j] = 1 / (1 + 3 * (z - errors[j]) ** 2) if change else 0.0
        out[at.lasting + j] = _lasting(sums, inputs.step[row], j, residual / pace[j], moving[j])
        errors[j], largest = z, max(largest, abs(z))
    out[at.largest] = largest


@kernel
def _step(pinned: Pinned, count: int) -> None:
    units, weights, (memory, expected), inputs, readings, at = pinned.value
    for row in range(count):
        slot, step, known = inputs.slot[row], inputs.step[row], inputs.known[row]
        shown, controls, last = memory.shown[slot], memory.controls[slot], (step - 1) % _RING
        if inputs.fresh[row]:
            memory.errors[slot, :] = 0.0
        if known > 0:
            for k in range(controls.shape[1]):
                controls[last, k] = inputs.executed[row, k]
            forecast(units, weights.dynamics, shown, controls, last, (step - min(known, 2)) % _RING, expected)
            _read(weights, expected, memory, inputs, row, readings[row], at)
        else:
            memory.moving[slot, :], memory.sums[slot, step % _RING, :] = 0, 0.0
        for j in range(shown.shape[1]):
            shown[step % _RING, j], memory.last[slot, j] = inputs.plausible[row, j], inputs.states[row, j]


class Transition(FittedSignal):
    name, step, Weights = "transition", _step, _Weights

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        train, held_out = ([steps for _, steps in part] for part in data[:2])
        return cls._of(layout, train_dynamics(layout.units, train, held_out, rng), data)

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        steps = [steps for _, steps in mended([*data.train, *data.held_out], self.layout.actions)[0]]
        parts = steps[: len(data.train)], steps[len(data.train) :]
        return self._of(
            self.layout, adapt_dynamics(self.layout.units, self.weights.dynamics, *parts, rng), data
        )

    @classmethod
    def _of(cls, layout: Layout, dynamics: Dynamics, data: Data) -> Self:
        spread = usual_spread(layout.units, dynamics, [steps for _, steps in data.held_out])
        return cls(layout, _Weights(dynamics, spread))

    def declare(self) -> _Readings:
        static = self.layout.units.static
        each = functools.partial(Reading, sensor=self.layout.owners, where=~static)
        bounded = functools.partial(each, limit=1.5)  # these never pass their usual peaks by much
        return _Readings(
            largest=Reading(steps=()),
            error=each(1, True, floor=1.0),  # jumps: bias, dropout
            clipped=bounded(16, True, floor=1.0, smoothing=4),  # drift and changed physics, in noise
            weighted=bounded(24, True, floor=0.5, smoothing=4),  # the same, where the forecast is surest
            residual=each(12, True, floor=1e-4, smoothing=4),  # the same where the spread is large
            along=bounded(16, True, floor=0.1),  # more or less motion than predicted: gain, weak actuators
            size=each(12, floor=0.3, limit=3.0),  # added noise, delays
            smooth=bounded(14, floor=0.3),  # noise that turns autocorrelated
            repeat=each(8, floor=10.0, growth=0.0),  # stuck sensors, stalls
            lasting=each(1, floor=0.6, limit=np.inf),  # an offset that stays, which outranks any glitch
            # A static sensor creeps in ways that no earlier episode shows, so only what is large counts.
            jump=each((1, 12), True, floor=0.2, where=static),
        )

    def memory(self, slots: int) -> tuple:
        d, a = len(self.layout.owners), self.layout.actions.size
        rings = (np.zeros((slots, _RING, size)) for size in (d, a, d))
        memory = _Memory(*rings, *np.zeros((2, slots, d)), np.zeros((slots, d), np.int64))  # type: ignore[call-arg]
        return memory, forecast_space(self.weights.dynamics)

    def checked(self) -> Self:
        dynamics, spread = self.weights
        expect("the dynamics", float, self.layout.owners.shape, spread, low=0)
        return dataclasses.replace(self, weights=_Weights(dynamics.checked(self.layout.units), spread))
