"""The two policy ensembles: what each believes the expert would do, and their joint decision."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.models.inputs._units import Steps, Units, control_bounds, read_state, show_state, tame
from safeimitate.models.parts._networks import Activations, Networks, forward, predicted_variance
from safeimitate.models.parts._products import BLOCK
from safeimitate.models.training._losses import ChoiceLoss, ControlLoss
from safeimitate.models.training._stages import Problem, Stage, train

MEMBERS = 2  # per ensemble; the first ensemble's come first, and `_average` takes them as pairs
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


@inlined
def _vote(units: Units, logits: np.ndarray, centre: np.ndarray) -> None:
    for c in range(centre.shape[1]):
        centre[0, c] = centre[1, c] = 0.0
    for m in range(2 * MEMBERS):
        first = np.uint64(0)
        for count in units.classes:
            top, total, end = logits[m, first], 0.0, first + np.uint64(count)
            for c in range(first, end):
                top = max(top, logits[m, c])
            for c in range(first, end):
                logits[m, c] = np.exp(logits[m, c] - top)
                total += logits[m, c]
            for c in range(first, end):
                centre[m // MEMBERS, c] += logits[m, c] / (total * MEMBERS)
            first = end
    for c in range(centre.shape[1]):
        centre[2, c] = 0.5 * (centre[0, c] + centre[1, c])


@inlined
def _pair(one: float, two: float, log_spread: float, low: float, high: float) -> tuple[float, float]:
    """An ensemble's mean, within the bounds, and its variance."""
    mean = min(max(0.5 * (one + two), low), high)
    gaps = min(max(one, low), high) - mean, min(max(two, low), high) - mean
    return mean, predicted_variance(log_spread) + 0.5 * (gaps[0] * gaps[0] + gaps[1] * gaps[1])


@disjoint
def _average(units: Units, outputs: np.ndarray, centre: np.ndarray, variance: np.ndarray) -> None:
    dimensions = len(units.classes)
    for k in range(dimensions):
        low, high = control_bounds(units, k)
        joint, spreads = 0.0, np.uint64(dimensions + k)
        for e in range(2):
            one, two = np.float64(outputs[2 * e, k]), np.float64(outputs[2 * e + 1, k])
            log_spread = 0.5 * outputs[2 * e, spreads] + 0.5 * outputs[2 * e + 1, spreads]
            centre[e, k], variance[e, k] = _pair(one, two, log_spread, low, high)
            joint += 0.25 * (one + two)
        centre[2, k], gap = min(max(joint, low), high), centre[0, k] - centre[1, k]
        variance[2, k] = 0.5 * (variance[0, k] + variance[1, k]) + 0.25 * gap * gap


@inlined
def standardise(arguments: tuple, count: int) -> None:
    units, observations, states = arguments
    for row in range(count):
        # The action must stay valid, so that the loop reaches the monitor and its alarm.
        if read_state(units, observations[row], states[row]) >= 0:
            tame(states[row])


@inlined
def run_policies(units: Units, states: np.ndarray, work: Activations) -> None:
    """`forward` on the first `BLOCK` of these states."""
    rows = min(BLOCK, len(states))
    for row in range(rows):
        show_state(units, states[row], work.inputs[row, 0])
    forward(work, rows)


@inlined
def believe(arguments: tuple, count: int) -> None:
    """Write each state's `Inputs.mean` and `Inputs.variance`."""
    units, work, states, mean, variance = arguments
    for row in range(count):
        if row % BLOCK == 0:
            run_policies(units, states[row:count], work)
        if units.classes[0]:
            _vote(units, work.outputs[row % BLOCK], mean[row])
        else:
            _average(units, work.outputs[row % BLOCK], mean[row], variance[row])


@inlined
def decide(arguments: tuple, count: int) -> None:
    """Write the joint decisions, in raw units."""
    units, mean, actions = arguments
    for row in range(count):
        joint, first = mean[row, 2], 0
        for k, choices in enumerate(units.classes):
            best = 0
            for c in range(1, choices):
                best = c if joint[first + c] > joint[first + best] else best
            action = units.action_centre[k] + units.action_scale[k] * (best if choices else joint[k])
            actions[row, k] = min(max(action, units.action_low[k]), units.action_high[k])
            first += choices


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
        return train(problem, _STAGES, rng).quantised()
    # Denied the echo, a clone leans on whichever sensors tell its episodes apart, so try a sparse one. At
    # the full rates it predicts as well, but steers worse.
    problem = dataclasses.replace(problem, blur=blur, penalties=(0.0, 0.003))
    stages = [stage._replace(rate=min(stage.rate, _ECHO_RATE)) for stage in _STAGES]
    return train(problem, stages, rng).quantised()


def train_imitator(
    units: Units, episodes: Sequence[Steps], held_out: Sequence[Steps], rng: np.random.Generator
) -> Networks:
    """One small network that predicts the actions of the policy behind these episodes."""
    return train(_problem(units, (episodes, held_out), [0]), _IMITATING, rng).quantised()
