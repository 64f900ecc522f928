"""The dynamics ensemble: how each sensor changes, given the last state, its last change and two actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined, kernel
from safeimitate.models.inputs._sampling import changes_in, wrapped
from safeimitate.models.inputs._units import Steps, Units, control_bounds, show_state
from safeimitate.models.parts._networks import (
    LOG_SPREAD,
    Activations,
    Networks,
    activations,
    forward,
    predicted_variance,
)
from safeimitate.models.parts._products import BLOCK
from safeimitate.models.training._gradients import Pass
from safeimitate.models.training._losses import ChangeLoss
from safeimitate.models.training._stages import Problem, Stage, train
from safeimitate.storage import TINY, expect

_MEMBERS = 2  # `read_forecast` takes them as a pair
# The first is all that a few episodes earn: a longer one learns them by heart, and is then far too sure.
_STAGES = (Stage(32, 60, 0.01), Stage(32, 200, 0.02), Stage(64, 500, 0.015), Stage(96, 1200, 0.012))
# A short trial shows whether the deployed policy's episodes have anything to teach. The width stays.
_ADAPTING = (Stage(0, 100, 0.002), Stage(0, 1000, 0.006, price=0.002))
LEAST_PACE = 1e-4
_MOST_STEPS = 300_000
_RAREST = 10_000  # steps for each repeat; as in the loss

_FORGETTING = 4  # one step in this many is learned without its history, so that either can be forecast from

_Sizes = tuple[np.ndarray, np.ndarray]  # the paces and the periods


class Dynamics(NamedTuple):
    """``pace`` is each column's usual change in one step, the unit of the networks' outputs.

    A column with a finite ``period`` wraps around, and its changes go the short way round.
    """

    networks: Networks
    pace: np.ndarray
    period: np.ndarray

    def checked(self, units: Units) -> "Dynamics":
        """As read from a file."""
        expect("the dynamics", float, units.columns.shape, self.pace, low=TINY)
        expect("the dynamics", float, units.columns.shape, self.period, low=TINY, high=np.inf)
        networks = self.networks.checked("the dynamics", _MEMBERS, _input_count(units), 3 * len(self.pace))
        return self._replace(networks=networks)


class Forecast(NamedTuple):
    """Per column: the expected change and its spread, in standard units, and the log-odds of a repeat."""

    change: np.ndarray
    spread: np.ndarray
    repeat: np.ndarray
    work: Activations


def forecast_space(dynamics: Dynamics) -> Forecast:
    change, spread, repeat = np.zeros((3, len(dynamics.pace)))
    return Forecast(change, spread, repeat, activations(dynamics.networks, BLOCK))


def _input_count(units: Units) -> int:
    return 2 * len(units.columns) + 2 * units.action_features + 1


@inlined
def _show_control(units: Units, control: np.ndarray, inputs: np.ndarray, at: int) -> int:
    for k, count in enumerate(units.classes):
        for c in range(count):
            inputs[at + c] = control[k] == c
        if not count:
            low, high = control_bounds(units, k)
            inputs[at] = min(max(control[k], low), high)
        at += max(count, 1)
    return at


@disjoint
def show_step(
    units: Units, sizes: _Sizes, states: np.ndarray, controls: np.ndarray, last: int, before: int, inputs: Any
) -> None:
    """Write the networks' ``inputs`` for a `forecast`."""
    (pace, period), now, then = sizes, states[last], states[before]
    d = len(pace)
    show_state(units, now, inputs)
    for j in range(d):
        change = wrapped(now[j] - then[j], period[j]) / pace[j]
        inputs[np.uint64(d + j)] = change / np.sqrt(1 + change * change / 25)
    at = _show_control(units, controls[last], inputs, 2 * d)
    inputs[_show_control(units, controls[before], inputs, at)] = last == before


@disjoint
def read_forecast(pace: np.ndarray, row: int, out: Forecast) -> None:
    """The forecast in one row of the networks' outputs."""
    one, two, d = out.work.outputs[row, 0], out.work.outputs[row, 1], len(pace)
    for j in range(d):
        spreads, repeats, gap = np.uint64(d + j), np.uint64(2 * d + j), 0.5 * one[j] - 0.5 * two[j]
        variance = predicted_variance(0.5 * one[spreads] + 0.5 * two[spreads])
        out.change[j] = pace[j] * (0.5 * one[j] + 0.5 * two[j])
        out.spread[j] = pace[j] * np.sqrt(variance + gap * gap)
        out.repeat[j] = 0.5 * one[repeats] + 0.5 * two[repeats]


@inlined
def forecast(
    units: Units,
    dynamics: Dynamics,
    states: np.ndarray,
    controls: np.ndarray,
    last: int,
    before: int,
    out: Forecast,
) -> None:
    """Predict what follows row ``last`` of ``states`` and ``controls``. With no past, ``before == last``."""
    show_step(units, (dynamics.pace, dynamics.period), states, controls, last, before, out.work.inputs[0, 0])
    forward(out.work, 1)
    read_forecast(dynamics.pace, 0, out)


@kernel
def _show_episode(
    units: Units, sizes: _Sizes, states: np.ndarray, controls: np.ndarray, phase: int, out: np.ndarray
) -> None:
    for t in range(len(out)):
        forget = t == 0 or (t + phase) % _FORGETTING == 0
        show_step(units, sizes, states, controls, t, t if forget else t - 1, out[t])


def _transitions(units: Units, sizes: _Sizes, *groups: Sequence[Steps]) -> tuple[np.ndarray, np.ndarray, int]:
    """The inputs and the changes in these groups of episodes, end to end, and how many the first has."""
    kept = []
    for episodes in groups:
        lengths = [min(len(steps.observations), _MOST_STEPS + 1) for steps in episodes]
        kept.append(lengths[: np.searchsorted(np.cumsum(lengths), _MOST_STEPS, "right") + 1])
    counts, end = [sum(lengths) - len(lengths) for lengths in kept], 0
    inputs = np.zeros((sum(counts), _input_count(units)), np.float32)
    changes = np.empty((len(inputs), len(units.columns)), np.float32)
    for episodes, lengths in zip(groups, kept, strict=True):
        for phase, (steps, length) in enumerate(zip(episodes, lengths, strict=False)):
            states = np.ascontiguousarray(units.states(steps.observations[:length]))
            rows = slice(end, end := end + length - 1)
            _show_episode(units, sizes, states, units.controls(steps.actions), phase, inputs[rows])
            changes[rows] = changes_in(states, sizes[1]) / sizes[0]
    return inputs, changes, counts[0]


def _train(
    units: Units,
    sizes: _Sizes,
    parts: Sequence[Sequence[Steps]],
    stages: Sequence[Stage],
    rng: np.random.Generator,
    start: Networks | None,
) -> Dynamics:
    (own_episodes, held_out, probes), pace = parts, sizes[0]
    # Only probes can show whether what the actions do has been learned, so some are checked on.
    both = (
        [*(steps for i, steps in enumerate(probes) if i % 4 != 1), *own_episodes],
        [*probes[1::4], *held_out],
    )
    inputs, changes, learned = _transitions(units, sizes, *both)
    # The value of a sensor that creeps between episodes would only tell the networks which episode this is.
    # A goal or a setting, which never moves within one, stays an input.
    inputs[:, np.flatnonzero(units.static & (pace > LEAST_PACE))] = 0
    own, other = np.split(np.arange(len(inputs)), [learned])
    if not (len(own) and len(other)):
        if start is not None:
            return Dynamics(start, *sizes)
        # Episodes of one observation show no transition. All that can be expected is no change.
        inputs = np.zeros((1, _input_count(units)), np.float32) if not len(inputs) else inputs
        changes = np.zeros((1, len(pace)), np.float32) if not len(changes) else changes
        own = other = np.arange(len(inputs))
    rows = [own] * _MEMBERS, [other] * _MEMBERS
    problem = Problem(inputs, changes, 3 * len(pace), *rows, ChangeLoss())
    networks = train(problem, stages, rng, start)
    if start is None:
        # A short training cannot bring the log-odds far down, so those of what never happened are set.
        never = 2 * len(pace) + np.flatnonzero(changes.all(axis=0))
        networks.third[:, :-1, never], networks.third[:, -1, never] = 0, -np.log(min(len(changes), _RAREST))
    return Dynamics(networks.quantised(), *sizes)


def train_dynamics(
    units: Units, period: np.ndarray, parts: Sequence[Sequence[Steps]], rng: np.random.Generator
) -> Dynamics:
    """The ``parts`` are episodes to learn from, others to check that on, and probes."""
    squares = sum(
        np.square(changes_in(units.states(own.observations), period)).sum(axis=0) for own in parts[0]
    )
    pace = np.sqrt(squares / sum(len(steps.actions) for steps in parts[0]))
    return _train(units, (np.maximum(pace, LEAST_PACE), period), parts, _STAGES, rng, None)


def adapt_dynamics(
    units: Units, dynamics: Dynamics, parts: Sequence[Sequence[Steps]], rng: np.random.Generator
) -> Dynamics:
    """Carry on training, on the states that the deployed policy visits, and on the same probes."""
    return _train(units, dynamics[1:], parts, _ADAPTING, rng, dynamics.networks)


def forecast_errors(units: Units, dynamics: Dynamics, episodes: Sequence[Steps]) -> np.ndarray:
    """The errors and the predicted spreads, (2, steps, columns), for a sample of these episodes' steps."""
    (inputs, changes, _), d = _transitions(units, dynamics[1:], episodes), len(dynamics.pace)
    if not len(inputs):
        return np.array([[0 * dynamics.pace], [dynamics.pace]])
    sample = slice(None, None, -(-len(inputs) // 2000))
    batch = np.array([inputs[sample].T] * _MEMBERS)
    with np.errstate(all="ignore"):
        outputs = Pass(dynamics.networks, batch.shape[2]).forward(batch).swapaxes(1, 2)
        means, log_spreads = outputs[..., :d], outputs[..., d : 2 * d].mean(axis=0).clip(*LOG_SPREAD)
        found = changes[sample] - means.mean(axis=0), np.sqrt(np.exp(2 * log_spreads) + means.var(axis=0))
    return dynamics.pace * np.nan_to_num(found)
