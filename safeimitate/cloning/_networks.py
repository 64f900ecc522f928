"""Ensembles of small networks as plain arrays, and their compiled forward pass."""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined

LOG_SPREAD = (-6.0, 3.0)  # the range of a predicted log spread, in units of the target's own spread
_ONE = np.float32(1)


class Networks(NamedTuple):
    """Two hidden SiLU layers. Each array is (members, inputs + 1, outputs): the bias comes last."""

    first: np.ndarray
    second: np.ndarray
    third: np.ndarray

    @property
    def members(self) -> int:
        return int(self.first.shape[0])

    @property
    def width(self) -> int:
        return int(self.first.shape[2])

    def fits(self, inputs: int, outputs: int) -> bool:
        """Whether `forward` stays in bounds on ``inputs`` values in and ``outputs`` out."""
        if any(layer.ndim != 3 or layer.dtype != np.float32 for layer in self):
            return False
        m, w = self.members, self.width
        shapes = [(m, inputs + 1, w), (m, w + 1, w), (m, w + 1, outputs)]
        return m > 0 and [layer.shape for layer in self] == shapes


class Activations(NamedTuple):
    """Scratch space for one forward pass."""

    inputs: np.ndarray
    hidden: np.ndarray
    outputs: np.ndarray


def activations(networks: Networks) -> Activations:
    return Activations(
        np.zeros((1, networks.first.shape[1] - 1), np.float32),
        np.zeros((2, networks.width), np.float32),
        np.zeros((networks.members, networks.third.shape[2]), np.float32),
    )


@inlined
def _affine(weights: np.ndarray, m: int, x: np.ndarray, source: int, out: np.ndarray, target: int) -> None:
    n, width = weights.shape[1] - 1, weights.shape[2]
    for j in range(width):
        out[target, j] = weights[m, n, j]
    # Four rows at a time, so that the running sums are loaded and stored a quarter as often.
    for block in range(n // 4):
        i = 4 * block
        a, b, c, d = x[source, i], x[source, i + 1], x[source, i + 2], x[source, i + 3]
        for j in range(width):
            out[target, j] += (
                a * weights[m, i, j]
                + b * weights[m, i + 1, j]
                + c * weights[m, i + 2, j]
                + d * weights[m, i + 3, j]
            )
    for i in range(n - n % 4, n):
        a = x[source, i]
        for j in range(width):
            out[target, j] += a * weights[m, i, j]


@inlined
def sigmoid(x: np.float32) -> np.float32:
    # exp(-x) as a Taylor polynomial of -x/32, squared five times: unlike math.exp, this vectorises.
    u = min(max(x, np.float32(-20)), np.float32(20)) * np.float32(-1 / 32)
    e = np.float32(1 / 24) + u * np.float32(1 / 120)
    e = _ONE + u * (_ONE + u * (np.float32(1 / 2) + u * (np.float32(1 / 6) + u * e)))
    for _ in range(5):
        e *= e
    return _ONE / (_ONE + e)


@inlined
def _silu(hidden: np.ndarray, row: int) -> None:
    for j in range(hidden.shape[1]):
        hidden[row, j] *= sigmoid(hidden[row, j])


@inlined
def forward(networks: Networks, work: Activations) -> None:
    """Fill ``work.outputs`` with every member's output for ``work.inputs``."""
    for m in range(networks.first.shape[0]):
        _affine(networks.first, m, work.inputs, 0, work.hidden, 0)
        _silu(work.hidden, 0)
        _affine(networks.second, m, work.hidden, 0, work.hidden, 1)
        _silu(work.hidden, 1)
        _affine(networks.third, m, work.hidden, 1, work.outputs, m)
