"""Ensembles of small networks as plain arrays, and their compiled forward pass."""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate._pinned import derived
from safeimitate.detectors import aligned, decay
from safeimitate.models.parts._products import multiply, packed, product_space, quantised
from safeimitate.storage import expect

LOG_SPREAD = (-6.0, 3.0)  # the range of a predicted log spread, in units of the target's own spread
_MOST_VARIANCE = float(np.exp(2 * LOG_SPREAD[1]))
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

    def quantised(self) -> "Networks":
        return Networks(*map(quantised, self))

    def checked(self, what: str, members: int, inputs: int, outputs: int) -> "Networks":
        """As read from a file: refused unless `forward` stays in bounds on such inputs and outputs."""
        width = self.first.shape[-1] if self.first.ndim else 0
        for layer, rows, columns in zip(self, (inputs, width, width), (width, width, outputs), strict=True):
            expect(what, np.float32, (members, rows + 1, columns), layer)
        return self


class Activations(NamedTuple):
    """The networks as `forward` reads them, and its scratch space: each layer's `product_space`."""

    tiles: tuple[np.ndarray, ...]
    inputs: np.ndarray  # (rows, 1, inputs)
    sums: tuple[np.ndarray, ...]  # of the hidden layers
    hidden: tuple[np.ndarray, ...]  # (rows, members, units), perhaps with room to spare
    outputs: np.ndarray


@derived
def _side_by_side(first: np.ndarray) -> np.ndarray:
    """The members read the same inputs, so their first layers fill tiles together, with no gaps between."""
    members, inputs, width = first.shape
    return np.array(first.swapaxes(0, 1)).reshape(1, inputs, members * width)


def activations(networks: Networks, rows: int = 1) -> Activations:
    tiles, width = packed([_side_by_side(networks.first), *networks[1:]]), max(networks.width, 1)
    *sums, outputs = (product_space(layer, rows) for layer in tiles)
    shapes = (rows, -(-sums[0].shape[2] // width), width), sums[1].shape
    hidden = tuple(aligned(np.zeros(shape), np.float32) for shape in shapes)
    inputs = np.zeros((rows, 1, networks.first.shape[1] - 1), np.float32)
    return Activations(tiles, inputs, tuple(sums), hidden, outputs)


@inlined
def predicted_variance(log_spread: float) -> float:
    gap = LOG_SPREAD[1] - min(max(log_spread, LOG_SPREAD[0]), LOG_SPREAD[1])
    return _MOST_VARIANCE * np.float64(decay(np.float32(2 * gap)))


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
def forward(work: Activations, rows: int) -> None:
    """Every member's outputs for the first ``rows`` inputs, which are at most a `BLOCK`."""
    inputs, outputs = (work.inputs, *work.hidden), (*work.sums, work.outputs)
    for layer in range(3):
        tiles, out = work.tiles[layer], outputs[layer]
        multiply(tiles, inputs[layer], out, rows)
        for row in range(rows if layer < 2 else 0):
            sums, units = out[row].flat, work.hidden[layer][row].flat
            for j in range(len(tiles) * out.shape[2]):
                units[j] = sums[j] * sigmoid(sums[j])
