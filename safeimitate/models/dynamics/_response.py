"""What an action does: a model of the next change, from probes, with a measure of how far it is identified.

In closed loop the action is a function of the state, so any share of a change can be put down to either.
Only exploration noise tells them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate.models.dynamics._forecast import LEAST_PACE
from safeimitate.models.inputs._layout import Layout
from safeimitate.models.inputs._sampling import changes_in, find_periods
from safeimitate.models.inputs._units import Steps, Units, show_state
from safeimitate.models.parts._networks import LOG_SPREAD, Activations, Networks, activations, forward
from safeimitate.models.training._gradients import Pass
from safeimitate.models.training._losses import ChangeLoss, ChoiceLoss, ControlLoss
from safeimitate.models.training._stages import Problem, Stage, train
from safeimitate.storage import TINY, expect

_MEMBERS = 2
_STAGES = (Stage(32, 250, 0.02), Stage(64, 600, 0.015), Stage(96, 1500, 0.01))
_HABITS = (Stage(48, 200, 0.02),)
_FEWEST_STEPS, _MOST_STEPS = 200, 50_000
_BLOCK, _CHECKED = 20, 6  # one block of steps in this many is held out
_LEAST_NOISE = 0.02  # the mean size of an action's noise, in half ranges, or the share of random choices


class Response(NamedTuple):
    """Unlike the dynamics, it sees no past, which would absorb a lasting fault.

    Attributes:
        pace: Each column's usual change in one step, the unit of the networks' outputs.
        period: Finite for a column that wraps around, as in `Dynamics`.
        low, high: The range of the actions that it has seen, in raw units.
        identified: Per action dimension, from 0 to 1: how much of the predicted effect of exploration noise
            is confirmed by held-out probes, less two standard errors.
    """

    networks: Networks
    pace: np.ndarray
    period: np.ndarray
    low: np.ndarray
    high: np.ndarray
    identified: np.ndarray

    def checked(self, units: Units) -> "Response":
        """As read from a file."""
        what, d = "the response to actions", len(units.columns)
        expect(what, float, (d,), self.pace, low=TINY)
        expect(what, float, (d,), self.period, low=TINY, high=np.inf)
        expect(what, float, units.classes.shape, self.low, self.high)
        expect(what, float, units.classes.shape, self.identified, low=0, high=1)
        expect(what, float, units.classes.shape, self.high - self.low, low=TINY)
        return self._replace(networks=self.networks.checked(what, _MEMBERS, d + units.action_features, 3 * d))


class Motion(NamedTuple):
    """Per column, in standard units. The spread is infinite where the reading should not change at all."""

    change: np.ndarray
    spread: np.ndarray
    work: Activations


def motion_space(response: Response) -> Motion:
    change, spread = np.zeros((2, len(response.pace)))
    return Motion(change, spread, activations(response.networks))


@inlined
def _show(
    units: Units, low: np.ndarray, high: np.ndarray, state: np.ndarray, action: np.ndarray, out: np.ndarray
) -> None:
    show_state(units, state, out)
    at = len(state)
    for k, count in enumerate(units.classes):
        for c in range(count):
            out[at + c] = action[k] - units.action_low[k] == c
        if not count:
            out[at] = 4 * (min(max(action[k], low[k]), high[k]) - low[k]) / (high[k] - low[k]) - 2
        at += max(count, 1)


@inlined
def respond(units: Units, response: Response, state: np.ndarray, action: np.ndarray, out: Motion) -> None:
    """Predict the motion from ``state``, in standard units, under ``action``, in raw ones."""
    _show(units, response.low, response.high, state, action, out.work.inputs[0, 0])
    forward(out.work, 1)
    first, second, d = out.work.outputs[0, 0], out.work.outputs[0, 1], len(state)
    for j in range(d):
        log_spread = min(max(0.5 * (first[d + j] + second[d + j]), LOG_SPREAD[0]), LOG_SPREAD[1])
        spread = np.sqrt(np.exp(2 * log_spread) + 0.25 * (first[j] - second[j]) ** 2)
        rests = first[2 * d + j] + second[2 * d + j] > 0
        out.change[j] = 0.0 if rests else response.pace[j] * 0.5 * (first[j] + second[j])
        out.spread[j] = np.inf if rests else response.pace[j] * spread


@kernel
def motions(
    units: Units, response: Response, states: np.ndarray, actions: np.ndarray, work: Motion
) -> np.ndarray:
    """The change and its spread for each row, (2, rows, columns)."""
    out = np.empty((2, *states.shape))
    for row in range(len(states)):
        respond(units, response, states[row], actions[row], work)
        for j in range(states.shape[1]):
            out[0, row, j], out[1, row, j] = work.change[j], work.spread[j]
    return out


@kernel
def _inputs(
    units: Units, low: np.ndarray, high: np.ndarray, states: np.ndarray, actions: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        _show(units, low, high, states[row], actions[row], out[row])


class _Transitions(NamedTuple):
    states: np.ndarray
    changes: np.ndarray
    actions: np.ndarray
    proposed: np.ndarray

    def rows(self, rows: np.ndarray) -> "_Transitions":
        return _Transitions(*(part[rows] for part in self))


def _transitions(
    units: Units, period: np.ndarray, episodes: Sequence[Steps], most: int, rng: np.random.Generator
) -> _Transitions:
    parts = []
    for observations, actions, proposed in episodes:
        states = units.states(observations)
        parts.append(
            (states[:-1], changes_in(states, period), actions[: len(states) - 1], proposed[: len(states) - 1])
        )
    found = _Transitions(*map(np.concatenate, zip(*parts, strict=True)))
    return found.rows(np.sort(rng.permutation(len(found.states))[:most]))


def _habits(units: Units, both: _Transitions, learned: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The action that is usual in each state, for probes that do not tell their noise."""
    states, controls = both.states.astype(np.float32), units.controls(both.actions).astype(np.float32)
    choices = bool(units.classes.any())
    unbounded = np.full(len(units.classes), np.inf)
    loss = ChoiceLoss(units.classes.tolist()) if choices else ControlLoss(-unbounded, unbounded)
    networks = train(
        Problem(states, controls, units.policy_outputs, [learned], [learned], loss), _HABITS, rng
    )
    outputs = Pass(networks, len(states)).forward(states.T[None])[0].T
    if choices:
        outputs = np.array(
            [own.argmax(axis=1) for own in np.split(outputs, units.classes.cumsum()[:-1], 1)]
        ).T
    return units.action_centre + units.action_scale * outputs[:, : len(units.classes)]


def _confirmed(units: Units, response: Response, probes: _Transitions, k: int) -> float:
    """Regress what the noise in dimension ``k`` did on what it should have done."""
    quiet, work = probes.actions.copy(), motion_space(response)
    quiet[:, k] = probes.proposed[:, k]
    change, spread = motions(units, response, probes.states, probes.actions, work)
    effect = (change - motions(units, response, probes.states, quiet, work)[0]) / spread
    error = (probes.changes - change) / spread
    # As a Student-t fit would, but with no one step to count for more than a clear effect does.
    weighted = effect / (1 + error**2 / 4) / (1 + np.square(effect).sum(axis=1, keepdims=True) / 25)
    pulls, size = (weighted * error).sum(axis=1), (weighted * effect).sum()
    return (
        float(np.clip(1 - (abs(pulls.sum()) + 2 * np.linalg.norm(pulls)) / size, 0, 1)) if size > 0 else 0.0
    )


def train_response(
    layout: Layout, probes: Sequence[Steps], demos: Sequence[Steps], rng: np.random.Generator
) -> Response | None:
    """None if the probes are too few, or show no exploration."""
    if sum(len(steps.observations) - 1 for steps in probes) < _FEWEST_STEPS:
        return None
    units, bounds = layout.units, (layout.actions.low, layout.actions.high)
    period = find_periods([units.states(steps.observations) for steps in (*probes, *demos)], units.scale)
    explored = _transitions(units, period, probes, _MOST_STEPS, rng)
    count = len(explored.states)
    both = _Transitions(
        *map(np.concatenate, zip(explored, _transitions(units, period, demos, count // 2, rng), strict=True))
    )
    both = both._replace(actions=both.actions.clip(*bounds), proposed=both.proposed.clip(*bounds))
    low, high = both.actions.min(axis=0), both.actions.max(axis=0)
    high = np.maximum(high, low + 1e-6 * (1 + np.abs(low)))
    rows = np.arange(len(both.states))
    held_out = (rows // _BLOCK % _CHECKED == 1) & (rows < count)
    learned, checked = rows[~held_out], rows[held_out]

    told = (explored.actions != explored.proposed).any()
    if not told:
        both = both._replace(proposed=_habits(units, both, learned, rng))
    noise = np.abs(both.actions - both.proposed)
    noise = noise > 0 if units.classes.any() else 2 * noise / (high - low)
    # What a network misses of the demonstrated actions is no exploration.
    explores = noise[checked].mean(axis=0) > _LEAST_NOISE + (0 if told else 1.5 * noise[count:].mean(axis=0))
    if not explores.any():
        return None

    pace = np.maximum(np.sqrt(np.square(both.changes).mean(axis=0)), LEAST_PACE)
    inputs = np.zeros((len(rows), len(pace) + units.action_features), np.float32)
    _inputs(units, low, high, both.states, both.actions, inputs)
    # Demonstrations vary little in places, so the probes' states can be large in their units.
    size = np.maximum(np.sqrt(np.square(inputs).mean(axis=0)), 1.0)
    changes = (both.changes / pace).astype(np.float32)
    problem = Problem(
        inputs / size, changes, 3 * len(pace), [learned] * _MEMBERS, [checked] * _MEMBERS, ChangeLoss()
    )
    networks = train(problem, _STAGES, rng)
    networks.first[:, :-1] /= size[:, None]
    response = Response(networks.quantised(), pace, period, low, high, np.zeros(len(low)))
    for k in np.flatnonzero(explores).tolist():
        response.identified[k] = _confirmed(units, response, both.rows(checked), k)
    return response
