"""Trains an ensemble in stages, each longer or wider than the last, for as long as held-out loss improves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import silu

from safeimitate.cloning._networks import Networks
from safeimitate.cloning._optimiser import Soap

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Layers = list[torch.Tensor]

_BATCH = 256
_MOST_CHECKED = 4096
_WORTHWHILE = 0.03  # the least gain in held-out loss that earns another stage


@dataclass(frozen=True)
class Problem:
    """What to learn. ``train[m]`` and ``check[m]`` are the rows that member m learns and is judged on."""

    inputs: np.ndarray
    targets: np.ndarray
    outputs: int
    train: Sequence[np.ndarray]
    check: Sequence[np.ndarray]
    loss: Loss
    held_out_loss: Loss  # on a log scale, so that a difference is a relative gain
    rate: float
    blur: np.ndarray | None = None  # the spread of the noise added to each input in training
    penalties: Sequence[float] = (0.0,)  # weights of `_sprawl`; the first stage tries each


@contextmanager
def _one_thread() -> Iterator[None]:
    # Matrices this small gain nothing from threads, and the result then does not depend on their number.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def _forward(layers: Layers, x: torch.Tensor) -> torch.Tensor:
    for index, layer in enumerate(layers):
        weights, bias = layer.split([layer.shape[1] - 1, 1], dim=1)
        x = torch.baddbmm(bias, silu(x) if index else x, weights)
    return x


def _widened(old: Networks | None, problem: Problem, width: int, rng: np.random.Generator) -> Layers:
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
        layers.append(torch.from_numpy(layer.astype(np.float32)))
    return layers


def _draw(problem: Problem, rows: Sequence[np.ndarray], n: int, rng: np.random.Generator) -> Layers:
    picked = np.stack([own[rng.integers(len(own), size=n)] for own in rows])
    return [torch.from_numpy(problem.inputs[picked]), torch.from_numpy(problem.targets[picked])]


def _sprawl(layers: Layers) -> torch.Tensor:
    """A smooth count of the inputs in use, with weight decay so that later layers cannot make up for it."""
    squares = [layer[:, :-1].square().sum(2) for layer in layers]
    return ((squares[0] + 0.01).log().sum(1) + torch.cat(squares, dim=1).sum(1) / 30).mean()


def _descend(layers: Layers, problem: Problem, steps: int, penalty: float, rng: np.random.Generator) -> None:
    optimisers = [Soap(layer) for layer in layers]
    leaves = [layer.detach().requires_grad_() for layer in layers]
    for step in range(steps):
        inputs, targets = _draw(problem, problem.train, _BATCH, rng)
        if problem.blur is not None:
            inputs += torch.from_numpy(problem.blur * rng.standard_normal(inputs.shape, np.float32))
        loss = problem.loss(_forward(leaves, inputs), targets)
        gradients = torch.autograd.grad(loss + penalty * _sprawl(leaves) if penalty else loss, leaves)
        rate = problem.rate * min((step + 1) / 20, 1 - step / steps)
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, rate)


def train(
    problem: Problem,
    stages: Sequence[tuple[int, int]],
    rng: np.random.Generator,
    start: Networks | None = None,
) -> Networks:
    """Run ``stages`` of (width, steps), from ``start`` if given, and return the best on the held-out rows."""
    with _one_thread():
        inputs, targets = _draw(problem, problem.check, _MOST_CHECKED, rng)

        def held_out(layers: Layers) -> float:
            return float(problem.held_out_loss(_forward(layers, inputs), targets))

        # Nothing is known of an input that was always 0, so it must have no effect.
        unused = torch.from_numpy(~problem.inputs.any(axis=0))
        best = start
        least = np.inf if start is None else held_out([torch.from_numpy(layer) for layer in start])
        penalties = problem.penalties
        for width, steps in stages:
            trials = []
            for penalty in penalties:
                layers = _widened(best, problem, width if best is None else max(width, best.width), rng)
                _descend(layers, problem, steps, penalty, rng)
                layers[0][:, :-1][:, unused] = 0
                trials.append((held_out(layers), penalty, layers))
            loss, penalty, layers = min(trials, key=lambda trial: trial[0] + _WORTHWHILE * bool(trial[1]))
            gain, penalties = least - loss, [penalty]
            if gain > 0:
                best, least = Networks(*(layer.numpy() for layer in layers)), loss
            if not gain > _WORTHWHILE:
                break
    if best is None:
        raise ValueError("Training diverged on these episodes. Check them for corrupt values.")
    return best
