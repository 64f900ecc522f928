"""Ensembles of small networks as plain arrays, and their compiled forward pass."""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.detectors import aligned
from safeimitate.storage import expect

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

    def cache_aligned(self) -> "Networks":
        """A copy that begins on a cache line, from which the processor reads a third faster."""
        return Networks(*(aligned(layer, np.float32) for layer in self))

    def checked(self, what: str, members: int, inputs: int, outputs: int) -> "Networks":
        """As read from a file: refused unless `forward` stays in bounds on such inputs and outputs."""
        width = self.first.shape[-1] if self.first.ndim else 0
        for layer, rows, columns in zip(self, (inputs, width, width), (width, width, outputs), strict=True):
            expect(what, np.float32, (members, rows + 1, columns), layer)
        return self.cache_aligned()


class Activations(NamedTuple):
    """Scratch space for a forward pass over some rows. ``outputs`` is (members, rows, values)."""

    inputs: np.ndarray
    hidden: np.ndarray
    outputs: np.ndarray


def activations(networks: Networks, rows: int = 1) -> Activations:
    return Activations(
        np.zeros((rows, networks.first.shape[1] - 1), np.float32),
        aligned(np.zeros((2, rows, networks.width)), np.float32),
        np.zeros((networks.members, rows, networks.third.shape[2]), np.float32),
    )


@inlined
def _affine(weights: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    n, width = weights.shape[0] - 1, weights.shape[1]
    for j in range(width):
        out[j] = weights[n, j]
    # Four inputs at a time, so that the running sums are loaded and stored a quarter as often.
    for block in range(n // 4):
        i = 4 * block
        a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
        for j in range(width):
            out[j] += (
                a * weights[i, j] + b * weights[i + 1, j] + c * weights[i + 2, j] + d * weights[i + 3, j]
            )
    for i in range(n - n % 4, n):
        a = x[i]
        for j in range(width):
            out[j] += a * weights[i, j]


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
def _layer(weights: np.ndarray, inputs: np.ndarray, out: np.ndarray, rows: int, hidden: bool) -> None:
    for row in range(rows):
        _affine(weights, inputs[row], out[row])
    for row in range(rows if hidden else 0):
        for j in range(out.shape[1]):
            out[row, j] *= sigmoid(out[row, j])


@inlined
def forward(networks: Networks, work: Activations, rows: int) -> None:
    """Every member's outputs for the first ``rows`` inputs. Each layer serves them all while it is cached."""
    for m in range(networks.first.shape[0]):
        _layer(networks.first[m], work.inputs, work.hidden[0], rows, True)
        _layer(networks.second[m], work.hidden[0], work.hidden[1], rows, True)
        _layer(networks.third[m], work.hidden[1], work.outputs[m], rows, False)
