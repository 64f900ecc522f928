"""Disagreement among cloned policies, as in EnsembleDAgger and ThriftyDAgger."""

import numpy as np
import torch

from experiments.baselines._base import Baseline, Steps
from experiments.baselines._networks import Networks


class EnsembleVariance(Baseline):
    """The variance of five clones' actions, or of their action probabilities."""

    name = "ensemble_variance"

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        states, actions = map(np.concatenate, zip(*demonstrations, *rollouts, strict=True))
        generator = torch.Generator().manual_seed(self.seed)
        self._networks = Networks(5, [states.shape[1], 64, 64, actions.shape[1]], generator)
        self._networks.train(self._loss, [states, actions], 2000 * self.effort, generator)

    def _loss(self, states: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        outputs = self._networks(states)
        if self._discrete:
            return -(actions * outputs.log_softmax(-1)).mean()
        return (outputs - actions).square().mean()

    def _score_steps(self, steps: Steps) -> np.ndarray:
        outputs = self._networks(torch.from_numpy(steps.states))
        return (outputs.softmax(-1) if self._discrete else outputs).numpy().var(axis=0).mean(axis=1)
