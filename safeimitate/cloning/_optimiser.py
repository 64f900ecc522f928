"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances.

On networks this small it needs about a tenth of Adam's steps, and reaches a far lower error, which is
what lets the transition signal see small faults.
"""

import torch

_MOMENTUM, _DECAY = 0.9, 0.97
_LARGEST_ROTATED = 320  # beyond this size the eigendecomposition costs more than it saves


class Soap:
    """Updates one layer of every member, an array of (members, inputs, outputs), in place."""

    def __init__(self, weights: torch.Tensor) -> None:
        members, rows, columns = weights.shape
        self.weights = weights
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        sides = [(side, n) for side, n in enumerate((rows, columns)) if n <= _LARGEST_ROTATED]
        self.covariances = {side: torch.zeros(members, n, n) for side, n in sides}
        self.bases: dict[int, torch.Tensor] = {}
        self.steps = 0

    def _rotate(self, x: torch.Tensor, back: bool = False) -> torch.Tensor:
        if 0 in self.bases:
            x = torch.bmm(self.bases[0] if back else self.bases[0].mT, x)
        if 1 in self.bases:
            x = torch.bmm(x, self.bases[1].mT if back else self.bases[1])
        return x

    def _refresh(self) -> None:
        mean = self._rotate(self.mean, back=True)
        for side, covariance in self.covariances.items():
            # The ridge keeps the solver converging where a gradient is exactly zero.
            scaled = covariance / (covariance.amax((1, 2), keepdim=True) + 1e-30)
            ridge = torch.diag(torch.linspace(1e-6, 2e-6, covariance.shape[1]))
            self.bases[side] = torch.linalg.eigh(scaled + ridge).eigenvectors.contiguous()
        self.mean = self._rotate(mean)

    def step(self, gradient: torch.Tensor, rate: float) -> None:
        if self.steps % 2 == 0:
            for side, covariance in self.covariances.items():
                g = gradient.mT if side else gradient
                covariance.baddbmm_(g, g.mT, beta=_DECAY)
        if self.steps in (0, 4, 12, 28) or self.steps % 60 == 0:
            self._refresh()
        self.steps += 1
        rotated = self._rotate(gradient)
        self.mean.lerp_(rotated, 1 - _MOMENTUM)
        self.square.mul_(_DECAY).addcmul_(rotated, rotated, value=1 - _DECAY).add_(1e-20)
        unbias = (1 - _DECAY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        update = self._rotate(self.mean * self.square.rsqrt(), back=True)
        self.weights.mul_(1 - 0.01 * rate).sub_(update, alpha=rate * unbias)
