"""An ensemble's forward and backward pass over a batch. Every array is (members, values, batch)."""

from collections.abc import Sequence

import numpy as np

from safeimitate._compile import kernel
from safeimitate.models.parts._networks import sigmoid


@kernel
def _activate(sums: np.ndarray, out: np.ndarray) -> None:
    """Write the SiLU of ``sums`` to the first rows of ``out``, and replace ``sums`` by its slope."""
    for m in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            own, activations = sums[m, j], out[m, j]
            for i in range(len(own)):
                gate = sigmoid(own[i])
                activations[i] = value = own[i] * gate
                own[i] = value + gate * (np.float32(1) - value)


class Pass:
    """The buffers for batches of one size. It reads ``layers``, which may change in place between calls."""

    def __init__(self, layers: Sequence[np.ndarray], batch: int) -> None:
        self.layers = layers
        # Each layer's inputs end in a row of ones, which meets its bias.
        self.inputs = [np.ones((len(layer), layer.shape[1], batch), np.float32) for layer in layers]
        self.sums = [np.empty((len(layer), layer.shape[2], batch), np.float32) for layer in layers]
        self.errors = [np.empty_like(sums) for sums in self.sums[:-1]]

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self.inputs[0][:, :-1] = inputs
        for index, layer in enumerate(self.layers):
            if index:
                _activate(self.sums[index - 1], self.inputs[index])
            np.matmul(layer.swapaxes(1, 2), self.inputs[index], out=self.sums[index])
        return self.sums[-1]

    def backward(self, error: np.ndarray) -> list[np.ndarray]:
        """Each layer's gradient, from a loss's gradient in the outputs of the last `forward`."""
        gradients = []
        for index in reversed(range(len(self.layers))):
            gradients.append(self.inputs[index] @ error.swapaxes(1, 2))
            if index:
                error = np.matmul(self.layers[index][:, :-1], error, out=self.errors[index - 1])
                error *= self.sums[index - 1]
        return gradients[::-1]
