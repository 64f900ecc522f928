"""The transition signal: how each sensor's change differs from the dynamics' forecast.

`_joint` adds what only the sensors together show, `_pauses` what held readings do, and `_rounding` allows for
files that are written to other decimals.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models import (
    BLOCK,
    Dynamics,
    Layout,
    adapt_dynamics,
    find_decimals,
    find_periods,
    forecast_errors,
    forecast_space,
    forward,
    read_forecast,
    show_step,
    tiled,
    train_dynamics,
    wrapped,
)
from safeimitate.signals._action import soften
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.signals.transition._joint import Joint, read_joint
from safeimitate.signals.transition._joint_fitting import fit_joint
from safeimitate.signals.transition._pauses import Pauses, read_pauses
from safeimitate.signals.transition._rounding import (
    Rounding,
    allow,
    blur,
    coarseness,
    excuse_repeats,
    to_decimals,
    write_state,
)
from safeimitate.statistic import Reading, greatest
from safeimitate.storage import expect

_CLIP = 2.5
_BRIEF = 4  # steps; an excursion that ends within them leaves no lasting offset
_UNLIKELY = 4.0  # the surprise at a repeat
_RESTING = 0.1  # of the pace, a sensor's usual change in one step
_OFTEN = 0.1  # of the steps
_CERTAIN = -6.0  # the log-odds against what happened, below which its surprise is all but 0
_RING, _SHOWN = 4 * _BRIEF, 4  # steps remembered of the sums, and for the networks; powers of two


class _Weights(NamedTuple):
    dynamics: Dynamics
    spread: np.ndarray  # each column's usual predicted spread
    switches: np.ndarray  # the columns that have shown at most two values
    holds: np.ndarray  # those that often repeat, as a sensor does between its updates
    joint: Joint
    pauses: Pauses
    rounding: Rounding


class _Readings(NamedTuple):
    largest: Any
    error: Any
    flip: Any
    jump: Any
    clipped: Any
    weighted: Any
    residual: Any
    along: Any
    size: Any
    smooth: Any
    repeat: Any
    stuck: Any
    offset: Any
    shift: Any
    frozen: Any
    early: Any
    off_clock: Any
    parity: Any
    joint: Any
    joint_sensor: Any
    imbalance: Any
    imbalance_sensor: Any


class _Memory(NamedTuple):
    """Per slot. The first three are rings: step t is kept in the row t modulo their length."""

    shown: np.ndarray  # the plausible states
    controls: np.ndarray
    sums: np.ndarray  # of the residuals so far, in paces
    errors: np.ndarray
    last: np.ndarray  # the state as it was read
    runs: np.ndarray  # see `excuse_repeats`, as for ``missing``
    spans: np.ndarray  # how many steps the sums hold
    wild: np.ndarray  # for how many steps the reading has been implausible, and not held
    decimals: np.ndarray  # the most that the episode has shown
    missing: np.ndarray


class _Row(NamedTuple):
    """Scratch space, per column."""

    state: np.ndarray  # with no more decimals than in training
    plausible: np.ndarray
    change: np.ndarray
    sharpness: np.ndarray  # see `blur`


@disjoint
def _errors(
    period: Any, expected: Any, seen: _Row, last: Any, residual: Any, error: Any, surprise: Any
) -> None:
    """Each sensor's error in predicted spreads, and the surprise that it did, or did not, repeat."""
    usual = 0
    for j in range(len(last)):
        change = seen.change[j] = wrapped(seen.state[j] - last[j], period[j])
        residual[j], repeat = change - expected.change[j], expected.repeat[j]
        z = residual[j] / expected.spread[j]
        error[j] = z if change else 0.0
        usual += (repeat if change else -repeat) < _CERTAIN
    for j in range(len(last) if usual < len(last) else 0):
        against = expected.repeat[j] if seen.change[j] else -expected.repeat[j]
        if not against < _CERTAIN:
            surprise[j] = min(against, 12.0) if against > 6 else np.log1p(np.exp(against))
            if not seen.change[j]:  # a sensor that was likely to repeat has made no error by repeating
                error[j] = residual[j] / expected.spread[j] * (1 - np.exp(-surprise[j]))


@disjoint
def _forms(
    weights: _Weights, expected: Any, seen: _Row, before: np.ndarray, given: tuple, out: tuple
) -> None:
    """The readings that follow from a step's errors, and from those ``before`` it."""
    (residual, error, surprise), (flip, jump, clipped, weighted, along, size, smooth, stuck) = given, out
    for j in range(len(before)):
        z, pace, change, spread = error[j], weights.dynamics.pace[j], expected.change[j], expected.spread[j]
        moved, gap = seen.change[j] != 0, z - before[j]
        flip[j], jump[j], clipped[j], before[j] = abs(z), residual[j] / pace, min(max(z, -_CLIP), _CLIP), z
        weighted[j] = clipped[j] * min(weights.spread[j] / spread, 1.0)
        along[j], size[j] = clipped[j] * (change / (pace + abs(change))), abs(soften(z))
        smooth[j] = moved / (1 + 3 * gap * gap)
        # A steady policy may bring a sensor to an exact rest, as no demonstration did. And a reading that is
        # held against all odds, as an error code is, makes one event however long it stays.
        motion = min((abs(change) + spread) / (_RESTING * pace), 1.0)
        counted = surprise[j] * (1.0 if moved else motion * motion)
        stuck[j] = counted if seen.state[j] == seen.plausible[j] else 0.0


@disjoint
def _lasting(holds: Any, seen: _Row, given: tuple, counts: tuple, past: tuple, out: tuple) -> None:
    """What outlasts a glitch: a sensor's unexplained offset, and its jump of `_BRIEF` steps ago if it stands.

    The ``past`` sums are those of 1, `_BRIEF`, `_BRIEF` + 1, 2 `_BRIEF` and 3 `_BRIEF` steps ago.
    """
    (jumps, surprise), (spans, wild), (sums, offset, shift) = given, counts, out
    for j in range(len(spans)):
        moved, beyond = seen.change[j] != 0, abs(seen.state[j] - seen.plausible[j])
        span, outside = spans[j] + 1, wild[j] + 1
        span = spans[j] = -1 if (not moved) & ((surprise[j] > _UNLIKELY) | (not holds[j])) else span
        outside = wild[j] = outside if moved & (beyond != 0) else 0
        now, then, before, older, oldest = (
            past[0][j] + jumps[j],
            past[1][j],
            past[2][j],
            past[3][j],
            past[4][j],
        )
        now = sums[j] = now if span > 0 else 0.0
        recent = abs(now - (older if span > 2 * _BRIEF else 0.0))
        earlier, jump = abs(then - (oldest if span > 3 * _BRIEF else 0.0)), abs(then - before)
        found = min(recent, earlier) if span > _BRIEF else 0.0
        offset[j] = max(found, beyond) if outside >= _BRIEF else found
        shift[j] = jump if (span > _BRIEF) & (jump < 2 * min(recent, abs(now - before))) else 0.0


@inlined
def _read(
    weights: _Weights, expected: Any, memory: _Memory, seen: _Row, slot: int, step: int, out: Any, at: Any
) -> None:
    residual, error, surprise = out[at.residual :], out[at.error :], out[at.repeat :]
    _errors(weights.dynamics.period, expected, seen, memory.last[slot], residual, error, surprise)
    flip, jump, sums = out[at.flip : at.flip + len(seen.change)], out[at.jump :], memory.sums[slot]
    bounded = out[at.clipped :], out[at.weighted :], out[at.along :]
    forms = flip, jump, *bounded, out[at.size :], out[at.smooth :], out[at.stuck :]
    _forms(weights, expected, seen, memory.errors[slot], (residual, error, surprise), forms)
    past = (
        sums[(step - 1) % _RING],
        sums[(step - _BRIEF) % _RING],
        sums[(step - _BRIEF - 1) % _RING],
        sums[(step - 2 * _BRIEF) % _RING],
        sums[(step - 3 * _BRIEF) % _RING],
    )
    lasting = sums[step % _RING], out[at.offset :], out[at.shift :]
    _lasting(weights.holds, seen, (jump, surprise), (memory.spans[slot], memory.wild[slot]), past, lasting)
    out[at.largest] = greatest(flip)


@inlined
def _show(
    units: Any, weights: _Weights, memory: _Memory, inputs: Any, row: int, seen: _Row, shown: Any
) -> None:
    """Write what the networks are ``shown`` to forecast a row, and remember the row for the next."""
    slot, step, known, dynamics = inputs.slot[row], inputs.step[row], inputs.known[row], weights.dynamics
    states, controls, last = memory.shown[slot], memory.controls[slot], (step - 1) % _SHOWN
    if known > 0:
        for k in range(controls.shape[1]):
            controls[last, k] = inputs.executed[row, k]
        before = (step - min(known, 2)) % _SHOWN
        show_step(units, (dynamics.pace, dynamics.period), states, controls, last, before, shown)
    write_state(units, weights.rounding, inputs, row, seen.state, states[step % _SHOWN])


@inlined
def _step(arguments: tuple, count: int) -> None:
    units, weights, (memory, expected, seen, paused, together, exact, blurred), inputs, readings, at = (
        arguments
    )
    rounding, pace = weights.rounding, weights.dynamics.pace
    for row in range(count):
        if row % BLOCK == 0:
            for own in range(min(BLOCK, count - row)):
                _show(units, weights, memory, inputs, row + own, seen, expected.work.inputs[own, 0])
            forward(expected.work, min(BLOCK, count - row))
        slot, out = inputs.slot[row], readings[row]
        if inputs.fresh[row]:
            memory.errors[slot, :], memory.decimals[slot], memory.missing[slot] = 0.0, 0, 0
        write_state(units, rounding, inputs, row, seen.state, seen.plausible)
        coarse = coarseness(units, rounding, inputs, row, memory.decimals)
        if inputs.known[row] > 0:
            read_forecast(pace, row % BLOCK, expected)
            if coarse >= 0:
                blur(rounding.blur[coarse], expected.spread, seen.sharpness)
            _read(weights, expected, memory, seen, slot, inputs.step[row], out, at)
            if coarse >= 0:
                allow(units, rounding, coarse, pace, expected, seen, out, at)
            read_pauses(weights.pauses, paused, slot, seen, pace, coarse < 0, out, at)
            if coarse >= 0:
                missing, runs = memory.missing[slot], memory.runs[slot]
                memory.missing[slot] = excuse_repeats(coarse, seen.change, missing, runs, out, at)
        else:
            memory.runs[slot, :] = 0.0
            memory.spans[slot, :], memory.wild[slot, :], paused.surprise[slot, :] = -1, 0, 0.0
        tiles = exact if coarse < 0 else blurred[coarse]
        read_joint(weights.joint, together, inputs, row, seen.plausible, tiles, out, at)
        for j in range(len(pace)):
            memory.last[slot, j] = seen.state[j]


def _learn(layout: Layout, data: Data, known: _Weights | None, rng: np.random.Generator) -> _Weights:
    """From the beginning, or on from what is ``known``."""
    units = layout.units
    decimals = find_decimals([steps.observations for _, steps in data.train], units.columns)
    decimals = min(decimals, known.rounding.decimals) if known else decimals
    train, held_out, _ = parts = to_decimals(data, decimals)
    if known:
        dynamics = adapt_dynamics(units, known.dynamics, parts, rng)
        switches, holds = known.switches, known.holds
    else:
        episodes = [units.states(steps.observations) for steps in train]
        dynamics = train_dynamics(units, find_periods(episodes, units.scale), parts, rng)
        states = np.concatenate(episodes)
        holds = (states[1:] == states[:-1]).sum(axis=0) > _OFTEN * len(states)
        switches = ((states == states.min(axis=0)) | (states == states.max(axis=0))).all(axis=0)
    spread = np.median(forecast_errors(units, dynamics, held_out)[1], axis=0)
    joint, roles = fit_joint(
        layout, switches, dynamics.period, parts[:2], known and known.joint, data.endless
    )
    rounding = Rounding.fit(units, dynamics, (joint, roles), decimals, held_out, rng)
    return _Weights(dynamics, spread, switches, holds, joint, Pauses.fit(units, switches, train), rounding)


class Transition(FittedSignal):
    name, step, Weights = "transition", _step, _Weights

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        return cls(layout, _learn(layout, data, None, rng))

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        return dataclasses.replace(self, weights=_learn(self.layout, data, self.weights, rng))

    def declare(self) -> _Readings:
        static, switches = self.layout.units.static, self.weights.switches
        each = functools.partial(Reading, sensor=self.layout.owners, where=~static & ~switches)
        bounded = functools.partial(each, limit=1.5)  # these never pass their usual peaks by much
        # These see no glitch, so a gross and lasting fault outranks one. But real machines do shift at times.
        lasting = functools.partial(each, limit=np.inf, steepness=0.15)
        return _Readings(
            largest=Reading(steps=()),
            error=each(1, True, floor=1.0),  # jumps: bias, dropout
            # A switch has no size of error, only a surprise, and a rare one must not outrank other faults.
            flip=each(1, floor=1.0, limit=2.5, growth=0.0, where=~static & switches),
            jump=each(1, True, floor=0.25, steepness=0.5),  # jumps, where a sure forecast is at times wrong
            clipped=bounded(16, True, floor=1.0, smoothing=4),  # drift and changed physics, in noise
            weighted=bounded(24, True, floor=0.5, smoothing=4),  # the same, where the forecast is surest
            along=bounded(16, True, floor=0.1),  # more or less motion than predicted: gain, weak actuators
            size=each(12, floor=0.3, limit=3.0),  # added noise, delays
            smooth=bounded(14, floor=0.3),  # noise that turns autocorrelated
            repeat=each(()),  # watched by monitors from format version 1
            stuck=each(8, floor=5.0, growth=0.0, where=~static),  # stuck sensors, stalls
            offset=lasting(1, floor=0.6),  # drift that is large for the sensor's pace
            shift=lasting(1, floor=1.5),  # a jump that stands
            # A static sensor creeps in ways that no earlier episode shows, so only what is large counts.
            residual=each((1, 12), True, floor=0.2, where=static),
            **self.weights.pauses.declare(self.layout.owners),
            **self.weights.joint.declare(self.layout),
        )

    def memory(self, slots: int) -> tuple:
        d, a = len(self.layout.owners), self.layout.actions.size
        rings = (np.zeros((slots, *shape)) for shape in ((_SHOWN, d), (_SHOWN, a), (_RING, d)))
        counts = *np.zeros((2, slots, d), np.int64), *np.zeros((2, slots), np.int64)
        memory, weights = _Memory._make([*rings, *np.zeros((3, slots, d)), *counts]), self.weights
        others = weights.pauses.memory(slots), weights.joint.memory(slots, self.layout)
        tiles = tiled(weights.joint.relations.weights), tiled(weights.rounding.weights)
        return memory, forecast_space(weights.dynamics), _Row(*np.zeros((4, d))), *others, *tiles

    def checked(self) -> Self:
        dynamics, spread, switches, holds, joint, pauses, rounding = self.weights
        d = len(self.layout.owners)
        expect("the dynamics", bool, (d,), switches, holds)
        expect("the dynamics", float, (d,), spread, low=0)
        dynamics, joint = dynamics.checked(self.layout.units), joint.checked(d + self.layout.actions.size)
        parts = joint, pauses.checked(d), rounding.checked(d, joint)
        return dataclasses.replace(self, weights=_Weights(dynamics, spread, switches, holds, *parts))
