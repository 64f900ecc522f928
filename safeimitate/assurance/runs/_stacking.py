"""One condition's environment: the user's, with a fault and a guard stacked on it in the right order."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from safeimitate.episodes import layers

_FROM_MAKE = {"PassiveEnvChecker", "OrderEnforcing", "TimeLimit"}

Wrap = Callable[[gym.Env], gym.Env]


class _Truth(gym.Wrapper):
    """Lies under every fault, and puts in ``info`` the observation as it was before any fault touched it.

    A fault reads and sets attributes through it, as if it were the environment that the user gave.
    """

    def __init__(self, env: gym.Env, borrowed: bool) -> None:
        super().__init__(env)
        self._borrowed = borrowed

    def __getattr__(self, name: str) -> Any:
        if _is_own(name):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_own(name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _with_truth(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, _with_truth(observation, info)

    def close(self) -> None:
        if not self._borrowed:
            self.env.close()


def _is_own(name: str) -> bool:
    return name == "env" or name.startswith("_") or hasattr(gym.Wrapper, name)


def _with_truth(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    return info if "true_observation" in info else {**info, "true_observation": copy.deepcopy(observation)}


def not_an_environment(env: Any) -> ValueError:
    return ValueError(
        f"env must be one Gymnasium environment, or a function that makes one; got a {type(env).__name__}."
    )


def _wrappers(env: Any) -> list[gym.Wrapper]:
    return [layer for layer in layers(env) if isinstance(layer, gym.Wrapper)]


def _corrupts_policy(fault: Any) -> bool:
    return bool(inspect.getattr_static(fault, "corrupts_policy", False))


def stack(source: Any, name: str, wrap: Wrap | None, guard: Wrap | None) -> gym.Env:
    """The environment ``source``, or one that it makes, under the fault ``wrap`` and the ``guard``."""
    borrowed = isinstance(source, gym.Env)
    given = source if borrowed else source()
    if not isinstance(given, gym.Env) or hasattr(given.unwrapped, "single_action_space"):
        raise not_an_environment(given)
    if any(inspect.getattr_static(layer, "on_alarm", None) is not None for layer in _wrappers(given)):
        raise ValueError("env already has a safety action. Pass the environment without its SafetyWrapper.")
    env: gym.Env = _Truth(given, borrowed)
    if guard is not None and (wrap is None or _corrupts_policy(wrap)):
        env, guard = guard(env), None
    inner, env = env, env if wrap is None else wrap(env)
    # Another environment will do as gym.make() gives it. Under further wrappers its true state is unknown.
    plain = isinstance(env, gym.Env) and all(type(layer).__name__ in _FROM_MAKE for layer in _wrappers(env))
    if not (any(layer is inner for layer in _wrappers(env)) or (plain and not _corrupts_policy(wrap))):
        raise ValueError(
            f"The fault {name!r} must return the wrapped environment that it is given, or a new one with "
            f"no wrappers but those of gym.make(); got {env!r}."
        )
    return env if guard is None else _guard_within(env, name, guard)


def _guard_within(env: gym.Env, name: str, guard: Wrap) -> gym.Env:
    """The guard goes inside the wrappers that stand for a bad policy, and outside all the others."""
    wrappers = _wrappers(env)
    outside = [_corrupts_policy(layer) for layer in wrappers]
    if not any(outside):
        return guard(env)
    count = sum(outside)
    if not all(outside[:count]):
        raise ValueError(
            f"The fault {name!r} puts another wrapper around a behaviour fault, where the monitor could not "
            "see it. Make the behaviour fault the outermost wrapper."
        )
    wrappers[count - 1].env = guard(wrappers[count - 1].env)
    return env
