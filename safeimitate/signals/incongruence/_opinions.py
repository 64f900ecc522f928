"""What one of a user's policies believes it should do.

An opinion on choices holds every dimension's probabilities, side by side. One on continuous actions is
(2, dimensions): the mean and the standard deviation.
"""

import copy
import inspect
from typing import Any

import numpy as np

from safeimitate.models import ClonedPolicy
from safeimitate.policies import Policy, as_policy
from safeimitate.spaces import Actions


class Member:
    """A policy that has only its action to offer."""

    def __init__(self, policy: Policy, actions: Actions) -> None:
        self.policy, self.actions = policy, actions
        policy.act_in(actions.space)

    def fork(self) -> "Member":
        twin = copy.copy(self)
        twin.policy = self.policy.fork()
        return twin

    def reset(self) -> None:
        self.policy.reset()

    def __call__(self, observation: Any) -> np.ndarray:
        actions = self.actions
        row = actions.encode(self.policy(observation), batched=False)[0]
        if not actions.categorical:
            return np.array([row, np.zeros_like(row)])
        votes = np.concatenate(
            [np.arange(n) == at for n, at in zip(actions.classes, row - actions.low, strict=True)]
        )
        return np.where(np.isfinite(row).all(), votes, np.nan)


class _Clone(Member):
    def __call__(self, observation: Any) -> np.ndarray:
        halves = self.policy.wrapped.distributions(self.policy.shown(observation))
        if self.actions.categorical:
            return np.concatenate(halves, axis=1).mean(axis=0)
        means, spreads = np.transpose(halves)
        return np.array([means.mean(axis=0), np.sqrt(means.var(axis=0) + (spreads**2).mean(axis=0))])


def _network(policy: Policy) -> Any:
    """The torch module of a Stable-Baselines3 model, or the policy itself."""
    return getattr(policy.wrapped, "policy", policy.wrapped)


class _Stochastic(Member):
    """An actor-critic policy of Stable-Baselines3, recurrent or not, or the actor of SAC and its kin."""

    _memory: Any = None  # a recurrent policy's; replaced at each step, so forks may share it

    def reset(self) -> None:
        self._memory = None

    def _distribution(self, network: Any, observation: Any) -> Any:
        import torch

        inputs, _ = network.obs_to_tensor(self.policy.shown(observation))
        if hasattr(network, "lstm_actor"):
            memory = (
                self._memory or (torch.zeros(network.lstm_hidden_state_shape, device=network.device),) * 2
            )
            found, self._memory = network.get_distribution(
                inputs, memory, torch.zeros(1, device=network.device)
            )
            return found.distribution
        if hasattr(network, "get_distribution"):
            return network.get_distribution(inputs).distribution
        mean, log_spread, options = network.actor.get_action_dist_params(inputs)
        return network.actor.action_dist.proba_distribution(mean, log_spread, **options).distribution

    def __call__(self, observation: Any) -> np.ndarray:
        import torch

        network = _network(self.policy)
        if network.training:
            network.set_training_mode(False)
        with torch.no_grad():
            found = self._distribution(network, observation)
            if isinstance(found, torch.distributions.Bernoulli):
                return (
                    torch.stack([1 - found.probs[0], found.probs[0]], 1).ravel().cpu().numpy().astype(float)
                )
            if self.actions.categorical:
                parts = found if isinstance(found, list) else [found]
                return torch.cat([part.probs[0] for part in parts]).cpu().numpy().astype(float)
            mean, spread = torch.cat([found.mean, found.stddev]).cpu().numpy().astype(float)
        if not network.squash_output:
            return np.array([mean, spread])
        below, middle, above = np.tanh([mean - spread, mean, mean + spread])
        half = (self.actions.high - self.actions.low) / 2
        return np.array([self.actions.low + half * (middle + 1), half * (above - below) / 2])


def as_member(given: Any, actions: Actions) -> Member:
    """The member that reads as much of its policy's distribution as that offers."""
    policy = as_policy(given)
    if isinstance(policy.wrapped, ClonedPolicy):
        own = policy.wrapped.actions
        if own.size != actions.size:
            raise ValueError(f"A clone acts in {own.space}, not in the action space {actions.space}.")
        # A clone with inferred choices may know fewer than there are, and can then only vote.
        same = np.array_equal(own.classes, actions.classes)
        return (_Clone if same else Member)(policy.fork(), actions)
    network = _network(policy)
    if hasattr(network, "obs_to_tensor"):
        own = Actions(network.action_space)
        if not np.array_equal(own.classes, actions.classes):
            raise ValueError(
                f"The policy {policy} acts in {own.space}, not in the action space {actions.space}."
            )
        if hasattr(network, "get_distribution") or hasattr(getattr(network, "actor", None), "action_dist"):
            return _Stochastic(policy.fork(), actions)
    predict = getattr(policy.wrapped, "predict", None)
    if callable(predict) and "deterministic" in inspect.signature(predict).parameters:
        policy = as_policy(policy, deterministic=True)  # or a replay would not give the live verdicts
    return Member(policy.fork(), actions)
