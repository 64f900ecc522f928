"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances.

On networks this small it needs about a tenth of Adam's steps, and reaches a far lower error, which is
what lets the transition signal see small faults.
"""

import numpy as np

from safeimitate._compile import kernel

_MOMENTUM, _DECAY = 0.9, 0.97
_LARGEST_ROTATED = 320  # beyond this size the eigendecomposition costs more than it saves


@kernel
def _adam(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float) -> None:
    """Update both moments, and replace ``gradient`` by the step. The arrays are flat."""
    for i in range(len(gradient)):
        mean[i] += np.float32(1 - _MOMENTUM) * (gradient[i] - mean[i])
        square[i] += np.float32(1 - _DECAY) * (gradient[i] * gradient[i] - square[i]) + np.float32(1e-20)
        gradient[i] = np.float32(rate) * mean[i] / np.sqrt(square[i])


class Soap:
    """Updates one layer of every member, an array of (members, inputs, outputs), in place."""

    def __init__(self, weights: np.ndarray) -> None:
        members, rows, columns = weights.shape
        self.weights = weights
        self.mean, self.square = np.zeros_like(weights), np.zeros_like(weights)
        sides = [(side, n) for side, n in enumerate((rows, columns)) if n <= _LARGEST_ROTATED]
        self.covariances = {side: np.zeros((members, n, n), np.float32) for side, n in sides}
        self.bases: dict[int, np.ndarray] = {}
        self.steps = 0

    def _rotate(self, x: np.ndarray, back: bool = False) -> np.ndarray:
        if 0 in self.bases:
            x = (self.bases[0] if back else self.bases[0].swapaxes(1, 2)) @ x
        if 1 in self.bases:
            x = x @ (self.bases[1].swapaxes(1, 2) if back else self.bases[1])
        return x

    def _refresh(self) -> None:
        mean = self._rotate(self.mean, back=True)
        for side, covariance in self.covariances.items():
            # The ridge keeps the solver converging where a gradient is exactly zero.
            scaled = np.nan_to_num(covariance / (covariance.max((1, 2), keepdims=True) + 1e-30))
            ridge = np.diag(np.linspace(1e-6, 2e-6, covariance.shape[1], dtype=np.float32))
            self.bases[side] = np.linalg.eigh(scaled + ridge)[1]
        self.mean = self._rotate(mean)
        # The new basis may turn momentum into a direction that has seen no gradient, and so has no brake.
        self.square = np.maximum(self.square, self.mean * self.mean)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        if self.steps % 2 == 0:
            for side, covariance in self.covariances.items():
                g = gradient.swapaxes(1, 2) if side else gradient
                covariance *= _DECAY
                covariance += g @ g.swapaxes(1, 2)
        if self.steps in (0, 4, 12, 28) or self.steps % 60 == 0:
            self._refresh()
        self.steps += 1
        unbias = (1 - _DECAY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        update = self._rotate(gradient)
        _adam(update.reshape(-1), self.mean.reshape(-1), self.square.reshape(-1), rate * unbias)
        self.weights *= 1 - 0.01 * rate
        self.weights -= self._rotate(update, back=True)
