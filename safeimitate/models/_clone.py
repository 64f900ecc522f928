"""The two policy ensembles: what each believes the expert would do, and their joint decision."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.models._losses import ChoiceLoss, ControlLoss
from safeimitate.models._networks import LOG_SPREAD, Activations, Networks, activations, forward
from safeimitate.models._training import Problem, Stage, train
from safeimitate.models._units import Steps, Units, read_state, show_state, tame

MEMBERS = 2  # per ensemble; the first ensemble's come first
BLOCK = 16  # rows that pass through the networks together
# At a held-out loss of -5.5, about 1 choice in 200 is wrong, or actions are off by 3 % of their spread. At
# -4 it is 1 in 40, or 6 %. The last stage costs twice as much as all before, so it is the hardest to earn.
_STAGES = (
    Stage(32, 250, 0.08),
    Stage(48, 400, 0.05, enough=-5.5),
    Stage(64, 1000, 0.02, enough=-5.5),
    Stage(96, 1600, 0.01, price=0.15, enough=-4.0),
)
_IMITATING = (Stage(32, 250, 0.08), Stage(32, 800, 0.03, enough=-5.5))
_ECHO_RATE = 0.02
_PACES, _MOST_BLUR = 6, 0.4  # an echo's noise: in steps' worth of change, and at most, in standard units


class Beliefs(NamedTuple):
    """Rows 0 and 1 are the two ensembles and row 2 is both together.

    For choices, ``centre`` holds every dimension's probabilities, side by side. For continuous actions it
    holds the mean, beside ``variance``, in standard units.
    """

    centre: np.ndarray
    variance: np.ndarray
    state: np.ndarray
    work: Activations


def beliefs(units: Units, networks: Networks) -> Beliefs:
    shape = (3, units.action_features)
    return Beliefs(
        np.zeros(shape), np.zeros(shape), np.zeros(len(units.columns)), activations(networks, BLOCK)
    )


@inlined
def _vote(units: Units, logits: np.ndarray, out: Beliefs) -> None:
    centre = out.centre
    centre[:] = 0
    for m in range(2 * MEMBERS):
        first = 0
        for count in units.classes:
            top, total = logits[m, first], 0.0
            for c in range(first, first + count):
                top = max(top, logits[m, c])
            for c in range(first, first + count):
                logits[m, c] = np.exp(logits[m, c] - top)
                total += logits[m, c]
            for c in range(first, first + count):
                centre[m // MEMBERS, c] += logits[m, c] / (total * MEMBERS)
            first += count
    for c in range(centre.shape[1]):
        centre[2, c] = 0.5 * (centre[0, c] + centre[1, c])


@inlined
def _average(units: Units, outputs: np.ndarray, out: Beliefs) -> None:
    dimensions = len(units.classes)
    for k in range(dimensions):
        low = (units.action_low[k] - units.action_centre[k]) / units.action_scale[k]
        high = (units.action_high[k] - units.action_centre[k]) / units.action_scale[k]
        joint = 0.0
        for e in range(2):
            mean = log_spread = disagreement = 0.0
            for m in range(e * MEMBERS, (e + 1) * MEMBERS):
                mean += outputs[m, k] / MEMBERS
                log_spread += outputs[m, dimensions + k] / MEMBERS
            joint += 0.5 * mean
            out.centre[e, k] = mean = min(max(mean, low), high)
            for m in range(e * MEMBERS, (e + 1) * MEMBERS):
                disagreement += (min(max(outputs[m, k], low), high) - mean) ** 2 / MEMBERS
            log_spread = min(max(log_spread, LOG_SPREAD[0]), LOG_SPREAD[1])
            out.variance[e, k] = np.exp(np.float32(2 * log_spread)) + disagreement
        out.centre[2, k] = min(max(joint, low), high)
        gap = out.centre[0, k] - out.centre[1, k]
        out.variance[2, k] = 0.5 * (out.variance[0, k] + out.variance[1, k]) + 0.25 * gap * gap


@inlined
def consult(units: Units, networks: Networks, observations: np.ndarray, first: int, out: Beliefs) -> None:
    """Run the networks on the block of raw observations that begins at row ``first``."""
    rows = min(BLOCK, len(observations) - first)
    for row in range(rows):
        if read_state(units, observations, first + row, out.state) >= 0:
            tame(out.state)  # the action must stay valid, so that the loop reaches the monitor and its alarm
        show_state(units, out.state, out.work.inputs, row)
    forward(networks, out.work, rows)


@inlined
def believe(units: Units, row: int, out: Beliefs) -> None:
    """The beliefs at one row of the block that was last consulted."""
    outputs = out.work.outputs[:, row % BLOCK]
    if units.classes[0]:
        _vote(units, outputs, out)
    else:
        _average(units, outputs, out)


@inlined
def _decide(units: Units, beliefs: Beliefs, actions: np.ndarray, row: int) -> None:
    """Write the joint decision, in raw units, to ``actions[row]``."""
    first = 0
    for k, count in enumerate(units.classes):
        control = np.argmax(beliefs.centre[2, first : first + count]) if count else beliefs.centre[2, k]
        action = units.action_centre[k] + units.action_scale[k] * control
        actions[row, k] = min(max(action, units.action_low[k]), units.action_high[k])
        first += count


@inlined
def act(
    units: Units, networks: Networks, observations: np.ndarray, out: Beliefs, actions: np.ndarray
) -> None:
    """Write the decision for each raw observation to ``actions``. ``out`` keeps the last beliefs."""
    for row in range(len(observations)):
        if row % BLOCK == 0:
            consult(units, networks, observations, row, out)
        believe(units, row, out)
        _decide(units, out, actions, row)


def _blur(inputs: np.ndarray, targets: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    """Training noise for each sensor that echoes the last action, such as a commanded speed; else 0.

    A clone that copies an echo is right on the expert's episodes and cannot steer its own. Noise as large
    as a few steps' change makes it weigh the other sensors.
    """
    rows = np.setdiff1d(np.arange(len(inputs))[:50_000], np.cumsum([0, *lengths]))
    if len(rows) < 100:
        return np.zeros(inputs.shape[1], np.float32)

    def likeness(actions: np.ndarray) -> np.ndarray:
        x, y = (values - values.mean(axis=0) for values in (inputs[rows], actions))
        return np.abs(x.T @ y) / (np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0)) + 1e-6)

    # A sensor that drives a smooth expert is like the last action too, but more like the present one.
    echoes = (likeness(targets[rows - 1]) > np.maximum(likeness(targets[rows]), 0.95)).any(axis=1)
    pace = (inputs[rows] - inputs[rows - 1]).std(axis=0)
    return echoes * np.minimum(_PACES * pace, _MOST_BLUR)


def _problem(units: Units, halves: Sequence[Sequence[Steps]], learners: Sequence[int]) -> Problem:
    """Each member learns the actions of the half that ``learners`` gives it, and is judged on the other."""
    episodes = [*halves[0], *halves[1]]
    states = (units.states(steps.observations[: len(steps.actions)]) for steps in episodes)
    inputs = np.concatenate([rows.clip(units.low, units.high).astype(np.float32) for rows in states])
    low, high = units.controls(units.action_low), units.controls(units.action_high)
    targets = np.concatenate([units.controls(steps.actions).clip(low, high) for steps in episodes])
    rows = np.split(np.arange(len(inputs)), [sum(len(steps.actions) for steps in halves[0])])
    loss = ChoiceLoss(units.classes.tolist()) if units.classes[0] else ControlLoss(low, high)
    own, other = [rows[half] for half in learners], [rows[1 - half] for half in learners]
    return Problem(inputs, targets.astype(np.float32), units.policy_outputs, own, other, loss)


def train_clone(units: Units, halves: Sequence[Sequence[Steps]], rng: np.random.Generator) -> Networks:
    """Train one ensemble on each of two lists of episodes. Each list is the other's held-out data."""
    problem = _problem(units, halves, [0] * MEMBERS + [1] * MEMBERS)
    blur = _blur(problem.inputs, problem.targets, [len(steps.actions) for half in halves for steps in half])
    if not blur.any():
        return train(problem, _STAGES, rng)
    # Denied the echo, a clone leans on whichever sensors tell its episodes apart, so try a sparse one. At
    # the full rates it predicts as well, but steers worse.
    problem = dataclasses.replace(problem, blur=blur, penalties=(0.0, 0.003))
    return train(problem, [stage._replace(rate=min(stage.rate, _ECHO_RATE)) for stage in _STAGES], rng)


def train_imitator(
    units: Units, episodes: Sequence[Steps], held_out: Sequence[Steps], rng: np.random.Generator
) -> Networks:
    """One small network that predicts the actions of the policy behind these episodes."""
    return train(_problem(units, (episodes, held_out), [0]), _IMITATING, rng)
