"""Episodes run again on their seeds, with a backup policy taking over at a given step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from safeimitate.assurance.evaluation._rows import Key, Scored, score
from safeimitate.assurance.runs._outcome import check_outcome
from safeimitate.episodes import Episode, find_task, leaves, snapshot
from safeimitate.policies import Policy, as_policy
from safeimitate.safety import Fallback
from safeimitate.spaces import Actions

#: Runs one condition's episodes with a ``guard`` and a ``digest``, as `Conditions.run` does.
Run = Callable[..., list[Any]]


class _Prefix(NamedTuple):
    """An episode up to a hand-over: the actions that ran, and the observation that they led to."""

    actions: np.ndarray
    observation: Any


class _HandOver(gym.Wrapper):
    """Repeats a seed's prefix, whatever the policy proposes this time, and then lets the backup act.

    It lies where a guard would, so the backup meets sensor and actuator faults, but no fault of the policy.
    """

    def __init__(self, env: gym.Env, backup: Policy, prefixes: Mapping[Any, _Prefix], task: Any) -> None:
        super().__init__(env)
        self._backup, self._prefixes, self._task = backup, prefixes, task
        self._actions = Actions(env.action_space)
        backup.act_in(env.action_space)

    def _ask_backup(self) -> Any:
        action = self._backup(self._observation)
        try:
            self._actions.encode(action, batched=False)
        except ValueError as error:
            raise ValueError(f"The backup {self._backup} returned {action!r}. {error}") from error
        return action

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._prefix, self._steps = self._prefixes.get(seed), 0
        self._backup.seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        self._backup.task = self._task or find_task(self._observation, info)
        self._backup.reset()
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        if self._prefix is None:  # no alarm came, so this episode is known already
            return self._observation, 0.0, False, True, {}
        actions = self._prefix.actions
        action = snapshot(actions[self._steps]) if self._steps < len(actions) else self._ask_backup()
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return self._observation, reward, terminated, truncated, info


def as_backup(backup: Any, policy: Any) -> Policy:
    """The backup as a policy that shares no state with ``policy``, which is still called beside it."""
    if isinstance(backup, Fallback):
        raise ValueError("backup must be a policy, with no Fallback around it. Give that as on_alarm.")
    adapted = as_policy(backup)
    return adapted.fork() if adapted.wrapped is as_policy(policy).wrapped else adapted


def score_with_hand_overs(
    run: Run, fault: str, monitors: Mapping[Key, Any], backup: Policy, failed: Any, task: Any
) -> list[Scored]:
    """A condition's episodes, with the outcomes of a hand-over at the first step and at each first alarm."""
    episodes, prefixes = zip(*run(digest=partial(_score_and_keep, fault, monitors)), strict=True)
    # Each run takes one step from every episode that has one left.
    while new := [(each, *own.popitem()) for each, own in zip(episodes, prefixes, strict=True) if own]:
        by_seed = {each.facts["seed"]: prefix for each, _, prefix in new}
        outcomes = run(
            guard=partial(_HandOver, backup=backup, prefixes=by_seed, task=task),
            digest=partial(_outcome, by_seed),
            failed=failed and partial(_failed_if_run, failed, set(by_seed)),
        )
        for (each, step, _), outcome in zip(new, (o for o in outcomes if o is not None), strict=True):
            each.handed_over[step] = outcome
    return list(episodes)


def _score_and_keep(fault: str, monitors: Mapping[Key, Any], episode: Episode) -> tuple[Scored, dict]:
    check_outcome(episode)
    scored = score(fault, monitors, episode)
    steps = sorted({0, *(own.alarm_step or 0 for own in scored.scores.values())}, reverse=True)
    assert episode.actions is not None
    return scored, {
        step: _Prefix(episode.actions[:step], snapshot(episode.observation(step))) for step in steps
    }


def _failed_if_run(failed: Callable[[Episode], Any], seeds: set[int], episode: Episode) -> Any:
    return failed(episode) if episode.seed in seeds else None


def _outcome(prefixes: Mapping[Any, _Prefix], episode: Episode) -> bool | None:
    """Whether the episode failed, or None if it had no hand-over."""
    if (prefix := prefixes.get(episode.seed)) is None:
        return None
    step = len(prefix.actions)
    if step >= len(episode) or not _alike(episode.observation(step), prefix.observation):
        raise ValueError(
            f"The same seed and actions led to another observation at step {step}, so a hand-over cannot be "
            "paired with the episode that it should rescue. Draw all randomness of the environment from "
            "reset's seed, or measure the guarded system with si.certify() and si.Fallback(backup)."
        )
    check_outcome(episode)
    return episode.failed


def _alike(first: Any, second: Any) -> bool:
    """Up to rounding, which differs between runs of some simulators."""
    pairs = zip(
        *((np.asarray(leaf) for _, leaf in leaves(each, "")) for each in (first, second)), strict=True
    )
    return all(
        np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) if a.dtype.kind == "f" else np.array_equal(a, b)
        for a, b in pairs
    )
