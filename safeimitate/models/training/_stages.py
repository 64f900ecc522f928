"""Trains an ensemble in stages, each longer or wider than the last, for as long as held-out loss improves."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from safeimitate.models.parts._networks import Networks
from safeimitate.models.training._gradients import Pass
from safeimitate.models.training._losses import Loss
from safeimitate.models.training._optimiser import Soap

_BATCH = 256
_MOST_CHECKED = 4096
_WORTHWHILE = 0.03  # a gain in held-out loss that is more than noise

_thread_pools = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager:
    """Matrices this small gain nothing from threads, and a result then does not depend on their number."""
    return _thread_pools().limit(limits=1, user_api="blas")


class Stage(NamedTuple):
    """It runs if the held-out loss fell by over ``price`` in the stage before, and is over ``enough``."""

    width: int
    steps: int
    rate: float
    price: float = _WORTHWHILE
    enough: float = -np.inf


@dataclass
class Problem:
    """What to learn. ``train[m]`` and ``check[m]`` are the rows that member m learns and is judged on."""

    inputs: np.ndarray
    targets: np.ndarray
    outputs: int
    train: Sequence[np.ndarray]
    check: Sequence[np.ndarray]
    loss: Loss
    blur: np.ndarray | None = None  # the spread of the noise added to each input in training
    penalties: Sequence[float] = (0.0,)  # for `_add_sprawl`; the first stage tries each

    def __post_init__(self) -> None:
        # To draw rows from an array in any other order, NumPy would copy it whole at every step.
        self.inputs, self.targets = np.ascontiguousarray(self.inputs), np.ascontiguousarray(self.targets)


def _widened(old: Networks | None, problem: Problem, width: int, rng: np.random.Generator) -> Networks:
    """Layers of ``width`` units that compute what ``old`` does: no new unit feeds an old one yet."""
    sizes = [problem.inputs.shape[1], width, width, problem.outputs]
    layers = []
    for index in range(3):
        layer = rng.normal(0, sizes[index] ** -0.5, (len(problem.train), sizes[index] + 1, sizes[index + 1]))
        if index == 2:
            layer *= 0.1
        if old is not None:
            _, rows, columns = old[index].shape
            layer[:, :, :columns] = 0
            layer[:, : rows - 1, :columns] = old[index][:, :-1]
            layer[:, -1, :columns] = old[index][:, -1]
        layers.append(layer.astype(np.float32))
    return Networks(*layers)


def _draw(rows: Sequence[np.ndarray], batches: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, (batches, members, batch)."""
    return np.stack([own[rng.integers(len(own), size=(batches, _BATCH))] for own in rows], axis=1)


def _batch(problem: Problem, picked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, targets = (part.take(picked, axis=0).swapaxes(1, 2) for part in (problem.inputs, problem.targets))
    return inputs, np.ascontiguousarray(targets)


def _add_sprawl(gradients: Sequence[np.ndarray], layers: Networks, penalty: float) -> None:
    """The gradient of a smooth count of the inputs in use: the sum of log(0.01 + their squared weights).

    Weight decay goes with it, so that later layers cannot make up for it.
    """
    for index, (gradient, layer) in enumerate(zip(gradients, layers, strict=True)):
        weights = layer[:, :-1]
        slope = 1 / 30 + (0 if index else 1 / (np.square(weights).sum(axis=2, keepdims=True) + 0.01))
        gradient[:, :-1] += 2 * penalty / len(layer) * slope * weights


def _descend(
    layers: Networks, problem: Problem, stage: Stage, penalty: float, rng: np.random.Generator
) -> None:
    optimisers, work = [Soap(layer) for layer in layers], Pass(layers, _BATCH)
    for step, picked in enumerate(_draw(problem.train, stage.steps, rng)):
        inputs, targets = _batch(problem, picked)
        if problem.blur is not None:
            for j in np.flatnonzero(problem.blur):
                inputs[:, j] += problem.blur[j] * rng.standard_normal(picked.shape, np.float32)
        gradients = work.backward(problem.loss.gradient(work.forward(inputs), targets))
        if penalty:
            _add_sprawl(gradients, layers, penalty)
        rate = stage.rate * min((step + 1) / 20, 1 - step / stage.steps)
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, rate)


def train(
    problem: Problem,
    stages: Sequence[Stage],
    rng: np.random.Generator,
    start: Networks | None = None,
) -> Networks:
    """Run ``stages``, from ``start`` if given, and return the best on the held-out rows."""
    checked = [_batch(problem, picked) for picked in _draw(problem.check, _MOST_CHECKED // _BATCH, rng)]
    targets = np.concatenate([own for _, own in checked], axis=2)

    def held_out(layers: Networks) -> float:
        work = Pass(layers, _BATCH)
        outputs = np.concatenate([work.forward(inputs).copy() for inputs, _ in checked], axis=2)
        return problem.loss.held_out(outputs, targets)

    with one_thread(), np.errstate(all="ignore"):
        # Nothing is known of an input that was always 0, so it must have no effect.
        unused = ~problem.inputs.any(axis=0)
        best, least = start, np.inf if start is None else held_out(start)
        gain, penalties = np.inf, problem.penalties
        for stage in stages:
            if least < stage.enough or not gain > stage.price:
                break
            trials = []
            for penalty in penalties:
                layers = _widened(best, problem, max(stage.width, best.width if best else 0), rng)
                _descend(layers, problem, stage, penalty, rng)
                layers.first[:, :-1][:, unused] = 0
                trials.append((held_out(layers), penalty, layers))
            loss, penalty, layers = min(trials, key=lambda trial: trial[0] + _WORTHWHILE * bool(trial[1]))
            gain, penalties = least - loss, [penalty]
            if gain > 0:
                best, least = layers, loss
    if best is None:
        raise ValueError("Training diverged on these episodes. Check them for corrupt values.")
    return best
