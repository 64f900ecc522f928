"""From the words on a command line to episodes, environments and policies. Nothing is unpickled."""

import functools
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from safeimitate.cli._command import working
from safeimitate.episodes import Episode, load_episodes
from safeimitate.monitor import SafetyMonitor
from safeimitate.policies import Policy, as_policy
from safeimitate.signals import SIGNALS
from safeimitate.spaces import layout

NAME = re.compile(r"(?!\d)[\w.]+:(?!\d)[\w.]+")
_RULES = {"terminated": True, "not-terminated": False}
_NEGATIONS = {
    "episode_per_file": "episode_column",
    "no_actions": "action_columns",
    "no_extras": "extra_columns",
    "no_tasks": "task_column",
}


def _look_here() -> None:
    """Let modules in the working folder be imported, as under ``python -m``, but after installed ones."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def named(name: str, option: str) -> Any:
    """The object that ``module:attribute`` names."""
    if not NAME.fullmatch(name):
        raise ValueError(
            f"{option} takes module:attribute, got {name!r}. Saved models are pickles, which are never "
            "opened here: load yours in a module of your own, such as mine.py, and name it as mine:model."
        )
    _look_here()
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise ValueError(f"Cannot import {name} for {option}: {type(error).__name__}: {error}") from error


def _ended(terminated: bool, episode: Episode) -> bool:
    if episode.terminated is None:
        raise ValueError(
            "These episodes do not say whether they terminated. Give --failed as module:attribute."
        )
    return episode.terminated == terminated


def failure_rule(rule: str | None) -> Callable[[Episode], Any] | None:
    if rule in _RULES:
        return functools.partial(_ended, _RULES[rule])
    if rule is not None and ":" not in rule:
        raise ValueError(f"--failed takes {', '.join(_RULES)} or module:attribute, got {rule!r}.")
    return None if rule is None else named(rule, "--failed")


def _reading_options(failed: str | None, **given: Any) -> dict[str, Any]:
    """The arguments of `load_episodes`."""
    options = {name: value for name, value in given.items() if value and name not in _NEGATIONS}
    for flag, name in _NEGATIONS.items():
        if given[flag]:
            if name in options:
                raise ValueError(f"Give --{name} or --{flag}, not both.".replace("_", "-"))
            options[name] = False
    return options | {"failed": failure_rule(failed)}


def read(paths: Sequence[Path], reading: dict[str, Any], allow_nan: bool = False) -> list[Episode]:
    options = _reading_options(**reading)
    with working("Reading"):
        return [episode for path in paths for episode in load_episodes(path, allow_nan=allow_nan, **options)]


def to_fit(
    paths: Sequence[Path],
    probes: Sequence[Path],
    ignore: Sequence[str],
    signals: Sequence[str],
    encoder: str | None,
    seed: int,
    **reading: Any,
) -> tuple[list[Episode], list[Episode] | None, dict[str, Any]]:
    """The episodes, the probes and the monitor's settings. Digits in ``ignore`` are an index, or a name."""
    episodes = read(paths, reading)
    known = episodes[0].sensor_names or ()
    ignored = [int(name) if name.isdecimal() and name not in known else name for name in ignore]
    settings = {"ignore": ignored, "signals": signals or SIGNALS, "encoder": encoder, "seed": seed}
    return episodes, read(probes, reading) or None, settings


def calibrated(path: Path) -> SafetyMonitor:
    monitor = SafetyMonitor.load(path)
    if not monitor.is_calibrated:
        raise ValueError(f"{path} is not calibrated. Run safeimitate calibrate on it first.")
    return monitor


def make(name: str, max_steps: int | None = None) -> gym.Env:
    """The environment that ``--env`` names."""
    _look_here()
    maker = named(name, "--env") if NAME.fullmatch(name) else None
    try:
        if maker is None:
            return gym.make(name, max_episode_steps=max_steps)
        env = maker()
    except (gym.error.Error, TypeError) as error:
        raise ValueError(f"Cannot make the environment {name}: {error}") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"--env {name} must give a Gymnasium environment, got a {type(env).__name__}.")
    return env if max_steps is None else gym.wrappers.TimeLimit(env, max_steps)


def maker(name: str, max_steps: int | None, monitor: SafetyMonitor) -> Callable[[], gym.Env]:
    """A function that makes the environment, once that is known to suit the monitor."""
    with make(name, max_steps) as env:
        for kind in ("observation", "action"):
            found, fitted = getattr(env, f"{kind}_space"), getattr(monitor, f"{kind}_space")
            if fitted is not None and layout(found) != layout(fitted):
                raise ValueError(f"The {kind} space of {name} is {found}, but the monitor's is {fitted}.")
    return functools.partial(make, name, max_steps)


def named_policy(name: str, option: str, deterministic: bool | None) -> Policy:
    if isinstance(chosen := named(name, option), type):
        raise ValueError(f"{option} {name} is a class. Name an instance of it, or a function.")
    return as_policy(chosen, deterministic=deterministic)


def policy(name: str | None, deterministic: bool | None, monitor: SafetyMonitor) -> Any:
    """The one that ``--policy`` names, or else the clone."""
    if name is None:
        return as_policy(monitor.policy, deterministic=deterministic)
    return named_policy(name, "--policy", deterministic)
