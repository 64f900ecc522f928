"""Faults and safety actions, from the words on a command line."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces

import safeimitate as si
from safeimitate.cli._inputs import named, named_policy

Wrap = Callable[[gym.Env], gym.Env]
_SIMPLE = {"halt": "Halt", "hold": "Hold", "project": "Project", "recover": "Recover"}


def _built_in(name: str, severity: str, env: gym.Env) -> dict[str, Wrap]:
    """A fault's size only means something beside a task's own scales, so these need a known task."""
    from safeimitate_envs import TASKS

    tasks = {task.env_id: task for task in TASKS.values()}
    task = tasks.get(env.spec.id if env.spec else "")
    if task is None or not isinstance(env.observation_space, spaces.Box):
        raise ValueError(
            f"Faults go by a plain name, such as {name!r}, only in {', '.join(tasks)}. Elsewhere give a "
            "wrapper as module:attribute, such as safeimitate_envs:SensorBias=0.5."
        )
    known = task.faults(severity)
    if name != "all" and name not in known:
        raise ValueError(
            f"There is no fault {name!r} for {task.env_id}. Choose from {', '.join(known)}, or all."
        )
    return known if name == "all" else {name: known[name]}


def _sized(wrap: Callable[..., gym.Env], size: float, env: gym.Env) -> gym.Env:
    return wrap(env, size)


def _own(word: str) -> Mapping[str, Wrap]:
    name, _, size = word.partition("=")
    wrap = named(name, "--fault")
    if not size:
        return wrap if isinstance(wrap, Mapping) else {word.partition(":")[2]: wrap}
    try:
        sized: Any = functools.partial(_sized, wrap, int(size) if size.isdecimal() else float(size))
    except ValueError:
        raise ValueError(f"In --fault {word}, a number must follow the equals sign.") from None
    sized.corrupts_policy = getattr(wrap, "corrupts_policy", False)
    return {word.partition(":")[2]: sized}


def faults(words: Sequence[str], severity: str, make: Callable[[], gym.Env]) -> dict[str, Wrap]:
    """The faults that ``--fault`` names. Each is tried once, so that a mistake shows before the long run."""
    found: dict[str, Wrap] = {}
    with make() as env:
        for word in words:
            found |= _own(word) if ":" in word else _built_in(word, severity, env)
        for name, wrap in found.items():
            try:
                wrap(env)
            except TypeError as error:
                raise ValueError(
                    f"The fault {name} cannot wrap the environment: {error}. If it needs a severity, add "
                    "one, as in safeimitate_envs:SensorBias=0.5."
                ) from error
    return found


def safety_actions(
    words: Sequence[str], deterministic: bool | None, policy: str | None = None
) -> dict[str, Any]:
    """The safety actions that ``--on-alarm`` names. ``policy`` is the guarded one, if not the clone."""
    actions: dict[str, Any] = {}
    for word in words:
        if word == "none":
            actions[word] = None
        elif word == "recover" and policy is not None:
            actions[word] = si.Recover(named_policy(policy, "--policy", deterministic))
        elif word in _SIMPLE:
            actions[word] = getattr(si, _SIMPLE[word])()
        elif word.startswith("fallback="):
            backup = named(word.removeprefix("fallback="), "--on-alarm fallback=")
            actions[word] = si.Fallback(backup, deterministic=deterministic)
        elif ":" in word:
            actions[word] = named(word, "--on-alarm")
        else:
            raise ValueError(
                f"--on-alarm takes none, {', '.join(_SIMPLE)}, fallback=module:attribute or "
                f"module:attribute; got {word!r}."
            )
    return actions
