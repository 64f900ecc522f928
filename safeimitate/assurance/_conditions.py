"""The environments that episodes are run in: nominal or under a fault, and guarded or not."""

import contextlib
import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from safeimitate.episodes import Episode, rollout, same_steps

NOMINAL, OVERALL = "nominal", "overall"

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


class Conditions:
    """Runs episodes under each of the user's faults.

    Args:
        env: An environment, which is used itself and left open, or a function that makes one.
        faults: By name, functions that wrap an environment.
    """

    def __init__(self, env: Any, faults: Mapping[str, Wrap] | None = None) -> None:
        if not (isinstance(env, gym.Env) or callable(env)):
            raise _not_an_environment(env)
        self.env, self.faults = env, _checked(faults)
        self._probe: Episode | None = None
        self._checkable = False

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """The observation space and the action space."""
        with contextlib.closing(_make(self.env, NOMINAL, None, None)) as env:
            return env.observation_space, env.action_space

    def _repeats(self, probe: Episode) -> bool:
        """Whether the same actions still give the same episode. The policy itself need not repeat them."""
        actions = iter(probe.actions)
        (again,) = rollout(self.env, lambda _: next(actions), 1, seed=0, progress=False, max_steps=len(probe))
        return same_steps(probe, again)

    def run(
        self, name: str, policy: Any, episodes: int, guard: Wrap | None = None, **options: Any
    ) -> list[Episode]:
        """`rollout` in one condition. ``guard`` wraps the environment in a `SafetyWrapper`."""
        shared = name != NOMINAL and isinstance(self.env, gym.Env)
        if shared and self._probe is None:
            self._probe = rollout(
                self.env, policy, 1, seed=0, progress=False, max_steps=options.get("max_steps")
            )[0]
            self._checkable = self._repeats(self._probe)
            if not self._checkable:
                warnings.warn(
                    "Episodes do not repeat under a seed, so a fault that changes the environment for good "
                    "would go unnoticed. Pass as env a function that makes a new one.",
                    stacklevel=2,
                )
        make = functools.partial(_make, self.env, name, self.faults.get(name), guard)
        recorded = rollout(make, policy, episodes, **options)
        if shared and self._checkable and self._probe is not None and not self._repeats(self._probe):
            raise ValueError(
                f"The fault {name!r} changed the environment for good, which would spoil the other "
                "conditions. Pass as env a function that makes a new one, such as lambda: gym.make(...)."
            )
        return recorded


def _not_an_environment(env: Any) -> ValueError:
    return ValueError(
        f"env must be one Gymnasium environment, or a function that makes one; got a {type(env).__name__}."
    )


def _checked(faults: Any) -> dict[str, Wrap]:
    if faults is None:
        return {}
    if not isinstance(faults, Mapping):
        raise ValueError(f"faults must be a dict from names to wrappers, got a {type(faults).__name__}.")
    for name, wrap in faults.items():
        if not isinstance(name, str) or name in (NOMINAL, OVERALL):
            raise ValueError(f"A fault's name must be text other than 'nominal' and 'overall', got {name!r}.")
        if not callable(wrap):
            raise ValueError(
                f"The fault {name!r} must be a function that wraps an environment, such as "
                f"lambda env: SensorBias(env, 1.0); got a {type(wrap).__name__}."
            )
    return dict(faults)


def _layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _corrupts_policy(fault: Any) -> bool:
    return bool(inspect.getattr_static(fault, "corrupts_policy", False))


def _make(source: Any, name: str, wrap: Wrap | None, guard: Wrap | None) -> gym.Env:
    borrowed = isinstance(source, gym.Env)
    given = source if borrowed else source()
    if not isinstance(given, gym.Env) or hasattr(given.unwrapped, "single_action_space"):
        raise _not_an_environment(given)
    if any(inspect.getattr_static(layer, "on_alarm", None) is not None for layer in _layers(given)):
        raise ValueError("env already has a safety action. Pass the environment without its SafetyWrapper.")
    env: gym.Env = _Truth(given, borrowed)
    if guard is not None and (wrap is None or _corrupts_policy(wrap)):
        env, guard = guard(env), None
    inner, env = env, env if wrap is None else wrap(env)
    # Another environment will do as gym.make() gives it. Under further wrappers its true state is unknown.
    plain = isinstance(env, gym.Env) and all(type(layer).__name__ in _FROM_MAKE for layer in _layers(env))
    if not (any(layer is inner for layer in _layers(env)) or (plain and not _corrupts_policy(wrap))):
        raise ValueError(
            f"The fault {name!r} must return the wrapped environment that it is given, or a new one with "
            f"no wrappers but those of gym.make(); got {env!r}."
        )
    return env if guard is None else _guard_within(env, name, guard)


def _guard_within(env: gym.Env, name: str, guard: Wrap) -> gym.Env:
    """The guard goes inside the wrappers that stand for a bad policy, and outside all the others."""
    layers = list(_layers(env))
    outside = [_corrupts_policy(layer) for layer in layers]
    if not any(outside):
        return guard(env)
    count = sum(outside)
    if not all(outside[:count]):
        raise ValueError(
            f"The fault {name!r} puts another wrapper around a behaviour fault, where the monitor could not "
            "see it. Make the behaviour fault the outermost wrapper."
        )
    layers[count - 1].env = guard(layers[count - 1].env)
    return env
