"""Running a policy and recording what happens."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from ...policies import Policy
from .._episode import Episode, check_predicate, outcome
from .._task import as_task, find_task
from .._tree import snapshot
from ._layers import layers
from ._noise import Noise, check_noise
from ._seeds import borrowed_generators, seed_episode

ENDLESS = 100_000
"""The steps after which an environment with no declared time limit is taken never to end."""


@dataclasses.dataclass
class Runner:
    """All that a worker needs. It is pickled whole, so a policy that refers to the environment still does."""

    env: Any
    policy: Policy
    failed: Callable[[Episode], Any] | None = None
    max_steps: int | None = None
    noise: float = 0.0
    task: Any = None

    def __post_init__(self) -> None:
        check_predicate(self.failed)
        check_noise(self.noise)
        self.task = as_task(self.task)

    def run(self, seeds: Sequence[int], done: Callable[[], Any] = lambda: None) -> list[Episode]:
        """One episode per reset seed, calling ``done`` after each."""
        episodes = []
        with borrowed_generators(), self._opened() as env:
            self.policy.act_in(env.action_space)
            # Other wrappers pass on nothing but the action, so a guard under them is told the rest directly.
            guards = [layer for layer in layers(env) if hasattr(type(layer), "write_extras")]
            for seed in seeds:
                episodes.append(self._episode(env, guards, seed))
                done()
        return episodes

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        factory = isinstance(self.env, type) or (callable(self.env) and not hasattr(self.env, "step"))
        env = self.env() if factory else self.env
        try:
            if (
                not hasattr(env, "step")
                or hasattr(type(env), "step_wait")
                or hasattr(getattr(env, "unwrapped", env), "single_action_space")
            ):
                raise ValueError(
                    "env must be one Gymnasium environment, as from gym.make(), or a function that makes "
                    f"one; got a {type(env).__name__}. To run several at once, pass n_jobs."
                )
            yield env
        finally:
            if factory and hasattr(env, "close"):
                env.close()

    def _episode(self, env: Any, guards: list[Any], seed: int) -> Episode:
        policy, spec = self.policy, getattr(env, "spec", None)
        limit = self.max_steps or max(ENDLESS, getattr(spec, "max_episode_steps", None) or 0)
        seed_episode(seed, env, policy)
        observation, info = env.reset(seed=seed)
        policy.task = task = self.task or find_task(observation, info)
        policy.reset()
        for guard in guards if task else ():
            guard.set_task(task)
        noise = Noise(self.noise, env, seed) if self.noise else None
        extras, intended, told = [], [], False
        first_info = snapshot(info)
        observations, actions, rewards, infos = [snapshot(observation)], [], [], []
        for _ in range(limit):
            action = policy(observation)
            extras.append(policy.extras)
            if told := told or bool(policy.extras):
                for guard in guards:
                    guard.write_extras(policy.extras)
            if noise is not None:
                intended.append(snapshot(action))
                action = noise(action)
            actions.append(snapshot(action))
            observation, reward, terminated, truncated, info = env.step(action)
            if "final_observation" in info:  # Gymnasium 0.29's autoreset has begun the next episode
                observation, info = info["final_observation"], info["final_info"]
            observations.append(snapshot(observation))
            rewards.append(reward)
            infos.append(snapshot(info) if info else {})
            if terminated or truncated:
                break
        else:
            if self.max_steps is None:
                raise ValueError(
                    f"The episode has not ended after {limit:,} steps. Pass max_steps to rollout(), or "
                    "give the environment a time limit with gym.make(..., max_episode_steps=...)."
                )
            truncated = True
        fields = _action_fields(actions, infos)
        if intended and not guards:  # a guard judges the noisy action, and so must a replay
            fields["proposed_actions"] = _stack(intended, np.shape(actions[0]))
        episode = Episode(
            observations,
            rewards=np.array(rewards, dtype=float),
            terminated=bool(terminated),
            truncated=bool(truncated),
            infos=infos,
            seed=seed,
            source=f"{spec.id if spec else type(getattr(env, 'unwrapped', env)).__name__} under {policy}"
            + (f" with noise {self.noise:g}" if self.noise else ""),
            task=task,
            extras=cast(Any, extras) if told else None,
            **fields,
        )
        if self.failed is None:
            return episode
        # What counts is what really happened, not what a faulty sensor showed.
        truth, all_infos = episode, [first_info, *infos]
        if any("true_observation" in info for info in all_infos):
            pairs = zip(all_infos, observations, strict=True)
            truth = episode.replace(observations=[info.get("true_observation", seen) for info, seen in pairs])
        episode.failed = outcome(self.failed, truth)
        return episode


def _action_fields(actions: list[Any], infos: list[dict[str, Any]]) -> dict[str, Any]:
    """Tell proposed from executed actions, by what the wrappers reported."""
    if not any(infos):
        return {"actions": actions}
    proposed = [info.get("proposed_action", action) for action, info in zip(actions, infos, strict=True)]
    executed, intervened = list(proposed), False
    for t, info in enumerate(infos):
        safety = info.get("safety")
        if isinstance(safety, dict):
            intervened = intervened or safety.get("intervened", False)
            if not safety.get("halted"):
                executed[t] = safety.get("executed_action", proposed[t])
    stacked = _stack(executed, np.shape(executed[0]))
    proposals = _stack(proposed, stacked.shape[1:]) if intervened else None
    return {"actions": stacked, "proposed_actions": proposals}


def _stack(actions: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.array(actions).reshape(len(actions), *shape)
    except ValueError:  # two policies took turns, one giving 0.5 and the other [0.5]
        return np.array([np.reshape(action, shape) for action in actions])
