"""The probabilistic ensemble dynamics model of Haider et al. (2023)."""

import numpy as np
import torch
from torch.nn import functional

from experiments.baselines._base import Baseline, Steps, Units, transitions
from experiments.baselines._networks import Networks

_MEMBERS, _DRAWS = 5, 200
_LOG_VARIANCE = (-14.0, 2.0)  # soft bounds, in standardised units


class PEDM(Baseline):
    """The least mean squared error between the change of state and 200 draws from each of 5 models."""

    name = "pedm"
    window = 2

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        causes, changes = transitions(demonstrations + rollouts)
        self._change_units = Units(changes)
        sensors = changes.shape[1]
        generator = torch.Generator().manual_seed(self.seed)
        self._networks = Networks(_MEMBERS, [causes.shape[1], 200, 200, 200, 2 * sensors], generator)
        self._networks.train(
            self._loss, [causes, self._change_units(changes)], 3000 * self.effort, generator, batch=128
        )
        # One table of draws serves every step, which makes the score a function of the transition.
        draws = torch.randn(_MEMBERS, sensors, _DRAWS, generator=generator)
        self._draws = torch.cat([-2 * draws, draws.square()], dim=1)

    def _predict(self, causes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self._networks(causes).chunk(2, dim=-1)
        low, high = _LOG_VARIANCE
        return mean, low + functional.softplus(high - functional.softplus(high - log_variance) - low)

    def _loss(self, causes: torch.Tensor, changes: torch.Tensor) -> torch.Tensor:
        mean, log_variance = self._predict(causes)
        return ((changes - mean).square() * torch.exp(-log_variance) + log_variance).mean()

    def _score_steps(self, steps: Steps) -> np.ndarray:
        causes, changes = transitions([steps])
        mean, log_variance = self._predict(torch.from_numpy(causes))
        residual, spread = torch.from_numpy(self._change_units(changes)) - mean, torch.exp(log_variance / 2)
        # |r − σz|² = |r|² − 2 (rσ)·z + σ²·z², for all draws z in one product.
        cross = torch.cat([residual * spread, spread.square()], dim=-1) @ self._draws
        errors = (residual.square().sum(-1) + cross.amin(-1)).amin(0).clamp(min=0)
        return np.append(0.0, errors.numpy() / changes.shape[1])
