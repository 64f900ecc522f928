"""The first stage of a step: raw observations and actions become `Inputs`, and join their slot's history."""

from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models import Inputs, Layout, read_control, read_state

HISTORY = 64  # steps that a slot remembers; a power of two


class History(NamedTuple):
    """Per slot: the episode so far. Step t is kept in row ``t % HISTORY`` of ``states`` and ``controls``."""

    steps: np.ndarray
    fresh: np.ndarray
    known: np.ndarray
    plausible: np.ndarray
    states: np.ndarray
    controls: np.ndarray  # the executed action, known once the next step arrives


class Causes(NamedTuple):
    """For a broken observation, and action: the signal to name, and the position of its value or -1."""

    signal: np.ndarray
    position: np.ndarray


def buffers(layout: Layout, slots: int, rows: int) -> tuple[History, Inputs]:
    d, a, features = len(layout.owners), layout.actions.size, layout.units.action_features
    history = History(
        steps=np.zeros(slots, np.int64),
        fresh=np.ones(slots, bool),
        known=np.zeros(slots, np.int64),
        plausible=np.zeros((slots, d)),
        states=np.zeros((slots, HISTORY, d)),
        controls=np.zeros((slots, HISTORY, a)),
    )
    inputs = Inputs(
        slot=np.pad(np.arange(slots), (0, rows - slots)),
        observations=np.zeros((rows, layout.sensors.size)),
        step=np.zeros(rows, np.int64),
        fresh=np.ones(rows, bool),
        latched=np.ones(rows, bool),
        known=np.zeros(rows, np.int64),
        states=np.zeros((rows, d)),
        plausible=np.zeros((rows, d)),
        proposed=np.zeros((rows, a)),
        executed=np.zeros((rows, a)),
        mean=np.zeros((rows, 3, features)),
        variance=np.zeros((rows, 3, features)),
        task=np.full(rows, -1),
        extras=np.zeros((rows, layout.extras.size)),
    )
    return history, inputs


@disjoint
def _keep(
    bounds: np.ndarray,
    state: np.ndarray,
    last: np.ndarray,
    kept: np.ndarray,
    plausible: np.ndarray,
    shown: Any,
) -> bool:
    """Keep the state, and show its plausible readings. Whether another one repeats the ``last``."""
    latched = 0
    for j in range(len(state)):
        within = (bounds[0, j] <= state[j]) & (state[j] <= bounds[1, j])
        value, before = state[j], plausible[j]
        latched += (not within) & (value == last[j])
        kept[j] = value
        shown[j] = plausible[j] = value if within else before
    return latched > 0


@inlined
def take_in(arguments: tuple, count: int) -> None:
    """Also clears the compiled signals' readings, which lie from ``compiled`` on, and marks broken steps."""
    units, bounds, owners, causes, history, inputs, proposed, previous, readings, compiled, out = arguments
    for row in range(count):
        slot = inputs.slot[row]
        step, fresh = history.steps[slot], history.fresh[slot]
        state, plausible = inputs.states[row], history.plausible[slot]
        if fresh:
            history.known[slot], plausible[:] = 0, 0.0
        own = readings[row, compiled:]
        for i in range(len(own)):
            own[i] = 0.0

        column, states = read_state(units, inputs.observations[row], state), history.states[slot]
        last, kept = states[(step - 1) % HISTORY], states[step % HISTORY]
        inputs.latched[row] = _keep(bounds, state, last, kept, plausible, inputs.plausible[row]) and not fresh
        sound = read_control(units, previous, row, inputs.executed[row]) or fresh
        sound &= read_control(units, proposed, row, inputs.proposed[row])
        for k in range(proposed.shape[1]):
            history.controls[slot, (step - 1) % HISTORY, k] = inputs.executed[row, k]
            previous[row, k] = proposed[row, k]

        out.cause[row], out.sensor[row], known = -1, -1, history.known[slot]
        if column >= 0 or not sound:
            which, known = int(column < 0), -1
            out.cause[row], out.sensor[row] = causes.signal[which], owners[column] if column >= 0 else -1
            if causes.position[which] >= 0:
                readings[row, causes.position[which]] = np.inf
        inputs.step[row], inputs.fresh[row], inputs.known[row] = step, fresh, known
        history.steps[slot], history.fresh[slot], history.known[slot] = step + 1, False, known + 1
