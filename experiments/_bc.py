"""Behaviour cloning as users write it: one plain torch MLP, which shares no code with the project's clone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

WIDTH, UPDATES, BATCH, LEARNING_RATE = 64, 3000, 256, 3e-3
# Input noise, in standard deviations. Without it the network copies speeds that echo its last action, and
# fails most episodes of Courier.
JITTER = 0.03


@dataclasses.dataclass(frozen=True)
class BC:
    """The trained network's forward pass, in NumPy."""

    space: Any
    mean: np.ndarray
    scale: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]

    def __call__(self, observation: np.ndarray) -> Any:
        values = (observation - self.mean) / self.scale
        for weight, bias in self.layers[:-1]:
            values = np.maximum(weight @ values + bias, 0.0)
        weight, bias = self.layers[-1]
        values = weight @ values + bias
        if isinstance(self.space, gym.spaces.Discrete):
            return int(values.argmax())
        return values.clip(self.space.low, self.space.high).astype(self.space.dtype)


def train_bc(demos: Sequence[Any], action_space: Any, seed: int = 0) -> BC:
    """Adam on the squared error, or the cross-entropy, of the successful demonstrations' actions."""
    import torch
    from torch import nn

    demos = [episode for episode in demos if not episode.failed]
    states = np.concatenate([episode.observations[: len(episode)] for episode in demos]).astype(float)
    mean, scale = states.mean(axis=0), states.std(axis=0) + 1e-6
    inputs = torch.tensor((states - mean) / scale, dtype=torch.float32)
    targets = torch.tensor(np.concatenate([episode.actions for episode in demos]))
    discrete = isinstance(action_space, gym.spaces.Discrete)
    outputs = int(action_space.n) if discrete else action_space.shape[0]
    loss = nn.CrossEntropyLoss() if discrete else nn.MSELoss()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        linear = [nn.Linear(len(mean), WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, outputs)]
        network = nn.Sequential(linear[0], nn.ReLU(), linear[1], nn.ReLU(), linear[2])
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
        for rows in torch.randint(len(inputs), (UPDATES, BATCH)):
            optimiser.zero_grad()
            loss(network(inputs[rows] + JITTER * torch.randn(BATCH, len(mean))), targets[rows]).backward()
            optimiser.step()
    layers = [(one.weight.detach().double().numpy(), one.bias.detach().double().numpy()) for one in linear]
    return BC(action_space, mean, scale, layers)
