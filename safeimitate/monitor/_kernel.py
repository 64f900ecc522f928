"""The one compiled path behind live steps, vector steps, `score` and calibration."""

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate._pinned import Pinned
from safeimitate.cloning import BLOCK, believe, consult, forecast, read_control, read_state
from safeimitate.conformal import p_value
from safeimitate.monitor import _readings as at
from safeimitate.monitor._evidence import accumulate
from safeimitate.monitor._model import HISTORY, Memory, Model, Rows, Scratch
from safeimitate.monitor._novelty import start_distance, state_distance
from safeimitate.monitor._precedents import peril
from safeimitate.monitor._signals import (
    ACTION,
    INCONGRUENCE,
    STATE,
    TRANSITION,
    action_surprise,
    incongruence,
    residual,
    soften,
)


@inlined
def _needs_clone(model: Model) -> bool:
    return model.sources[ACTION] == at.BUILT_IN or model.sources[INCONGRUENCE] == at.BUILT_IN


@inlined
def _read_decision(model: Model, memory: Memory, scratch: Scratch, slot: int, readings: np.ndarray) -> None:
    """The state, action and incongruence signals."""
    units, step = model.units, memory.steps[slot]
    state = memory.states[slot, step % HISTORY]
    singles, actions, sensors = at.offsets(len(model.sources), len(units.classes))
    if model.sources[STATE] == at.BUILT_IN:
        readings[STATE] = state_distance(model.novelty, state, scratch.point, scratch.distances)
        if step == 0:
            readings[singles + at.START] = start_distance(model.novelty, scratch.point)
        if model.precedents.failures.size:
            readings[singles + at.PERIL] = peril(model.precedents, state, scratch.point, scratch.distances)
    if model.sources[ACTION] == at.BUILT_IN:
        each = readings[actions:sensors]
        readings[ACTION] = action_surprise(units, scratch.beliefs, model.watched, scratch.control, each)
        size, held = 0.0, memory.known[slot] > 0 and not units.classes[0]
        for k in range(len(each)):
            size += abs(each[k]) / len(each)
            held &= scratch.control[k] == memory.controls[slot, (step - 1) % HISTORY, k]
        readings[singles + at.ACTION_SIZE] = size
        # Holding an action is suspect only as far as the clone would not.
        readings[singles + at.ACTION_HELD] = min(size, 0.1) * 10 if held else 0.0
    if model.sources[INCONGRUENCE] == at.BUILT_IN:
        readings[INCONGRUENCE] = incongruence(units, scratch.beliefs, model.watched, scratch.masses)


@inlined
def _read_transition(model: Model, memory: Memory, scratch: Scratch, slot: int, readings: np.ndarray) -> None:
    step, states = memory.steps[slot], memory.states[slot]
    now, last, before = step % HISTORY, (step - 1) % HISTORY, (step - min(memory.known[slot], 2)) % HISTORY
    forecast(model.units, model.dynamics, states, memory.controls[slot], last, before, scratch.forecast)
    first = at.offsets(len(model.sources), len(model.units.classes))[2]
    d, expected = states.shape[1], scratch.forecast
    for j in range(d):
        change = states[now, j] - states[last, j]
        z, surprise = residual(expected, j, change)
        clipped, step_in_error = min(max(z, -2.5), 2.5), z - memory.errors[slot, j]
        direction = expected.change[j] / (model.dynamics.pace[j] + abs(expected.change[j]))
        readings[first + at.ERROR * d + j] = memory.errors[slot, j] = z
        readings[first + at.CLIPPED * d + j] = clipped
        readings[first + at.UNSCALED * d + j] = change - expected.change[j]
        readings[first + at.ALONG * d + j] = clipped * direction
        readings[first + at.SIZE * d + j] = abs(soften(z))
        readings[first + at.SMOOTH * d + j] = 1 / (1 + 3 * step_in_error**2) if change else 0.0
        readings[first + at.REPEAT * d + j] = surprise
        readings[TRANSITION] = max(readings[TRANSITION], abs(z))


@inlined
def _read(model: Model, memory: Memory, rows: Rows, scratch: Scratch, row: int) -> tuple[int, int]:
    """Fill the row's readings. Returns the signal and column that are not finite, or -1 for each."""
    slot, readings = rows.slot[row], rows.readings[row]
    step = memory.steps[slot]
    for i in range(len(readings)):
        if i >= len(model.sources) or model.sources[i] != at.SUPPLIED:
            readings[i] = 0.0
    executed = memory.controls[slot, (step - 1) % HISTORY]
    sound = step == 0 or read_control(model.units, rows.previous, row, executed)
    column = read_state(model.units, rows.observations, row, memory.states[slot, step % HISTORY])
    if column >= 0:
        return STATE, column
    if not (sound and read_control(model.units, rows.proposed, row, scratch.control)):
        return ACTION, -1
    if _needs_clone(model):
        believe(model.units, row, scratch.beliefs)
    _read_decision(model, memory, scratch, slot, readings)
    if model.sources[TRANSITION] == at.BUILT_IN and memory.known[slot]:
        _read_transition(model, memory, scratch, slot, readings)
    total = 0.0
    for i in range(len(readings)):
        total += abs(readings[i])
    if not total < np.inf:
        for signal in range(len(model.sources)):
            if not abs(readings[signal]) < np.inf:
                return signal, -1
        return STATE, -1
    return -1, -1


@inlined
def _weigh(model: Model, memory: Memory, rows: Rows, scratch: Scratch, row: int) -> float:
    """Update the channels and write each signal's evidence. Returns the statistic."""
    heights, signals = scratch.heights, model.channels.signal
    accumulate(model.channels, rows.readings[row], memory.levels[rows.slot[row]], heights)
    statistic = best = -np.inf
    for c in range(len(heights)):
        best = max(best, heights[c])
        if c + 1 == len(heights) or signals[c + 1] != signals[c]:
            rows.evidence[row, signals[c]] = max(rows.evidence[row, signals[c]], best)
            statistic, best = max(statistic, best), -np.inf
    return statistic


@inlined
def _blame(model: Model, heights: np.ndarray, transition: float) -> tuple[int, int]:
    """The signal and column of the highest channel.

    A faulty sensor also makes the state novel and the action surprising, so the transition signal
    goes first wherever it would have raised the alarm alone.
    """
    channels = model.channels
    first = transition > -np.inf and p_value(model.alarm.peaks, transition) <= model.alarm.level
    highest, top = 0, -np.inf
    for c in range(len(heights)):
        if heights[c] > top and (channels.signal[c] == TRANSITION or not first):
            highest, top = c, heights[c]
    return channels.signal[highest], channels.column[highest]


@kernel
def judge(pinned: Pinned, count: int) -> tuple[float, float, int, int]:
    """Judge the first ``count`` rows in order. Returns the first's p-value, statistic, cause and column."""
    model, memory, rows, scratch = pinned.value
    alarm = model.alarm
    for row in range(count):
        if row % BLOCK == 0 and _needs_clone(model):
            consult(model.units, model.clone, rows.observations[:count], row, scratch.beliefs)
        slot = rows.slot[row]
        step = memory.steps[slot]
        if step == 0:
            memory.known[slot], memory.cause[slot], memory.column[slot] = 0, -1, -1
            memory.levels[slot, :, :] = 0.0
            memory.errors[slot, :] = 0.0
        quiet = memory.cause[slot] < 0
        if step == 0 or (quiet and alarm.stretch > 0 and step % alarm.stretch == 0):
            memory.peak[slot] = -np.inf

        rows.evidence[row, :] = -np.inf
        broken, column = _read(model, memory, rows, scratch, row)
        if broken >= 0:
            statistic = rows.readings[row, broken] = rows.evidence[row, broken] = np.inf
            memory.known[slot] = 0
        else:
            statistic = _weigh(model, memory, rows, scratch, row)
            memory.known[slot] += 1

        memory.peak[slot] = max(memory.peak[slot], statistic)
        p = p_value(alarm.peaks, memory.peak[slot])
        if memory.peak[slot] == np.inf:
            p = min(p, alarm.level)
        if quiet and p <= alarm.level:
            if broken < 0:
                broken, column = _blame(model, scratch.heights, rows.evidence[row, TRANSITION])
            memory.cause[slot], memory.column[slot] = broken, column

        rows.statistic[row], rows.p_value[row] = statistic, p
        rows.cause[row], rows.column[row] = memory.cause[slot], memory.column[slot]
        for k in range(rows.proposed.shape[1]):
            rows.previous[row, k] = rows.proposed[row, k]
        memory.steps[slot] += 1
    return rows.p_value[0], rows.statistic[0], rows.cause[0], rows.column[0]
