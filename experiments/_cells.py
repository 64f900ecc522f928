"""What the fault and safety benchmarks share: a task at a noise level, with its calibrated monitor."""

import argparse
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

import safeimitate as si
from safeimitate_envs import TASKS, Task, failed

NOISES = {"clean": 0.0, "noisy": 0.02}
SEVERITIES = ("mild", "severe")
DEMONSTRATIONS, CALIBRATION, TEST = range(700, 703)  # seeds; none of them was used in tuning


class Cell(NamedTuple):
    task: Task
    env: gym.Env
    demos: list[si.Episode]
    rollouts: list[si.Episode]
    monitor: si.SafetyMonitor
    policy: Any


def calibrated(env: gym.Env, demos: list, rollouts: list, signals: Sequence = si.SIGNALS) -> si.SafetyMonitor:
    """A monitor with the default settings and these signals. The seed gives every one the same clone."""
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0, signals=signals)
    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        monitor.fit(demos)
        return monitor.calibrate(rollouts) if rollouts else monitor


def prepare(name: str, sensors: str, quick: bool, expert: bool = False) -> Cell:
    """50 demonstrations, then 300 calibration rollouts of the guarded policy: the clone, or the expert."""
    task = TASKS[name]
    env = task.make(NOISES[sensors])
    demos = si.rollout(
        env, task.expert, 12 if quick else 50, seed=DEMONSTRATIONS, failed=failed, progress=False
    )
    monitor = calibrated(env, demos, [])
    policy = task.expert if expert else monitor.policy
    rollouts = si.rollout(env, policy, 39 if quick else 300, seed=CALIBRATION, failed=failed, progress=False)
    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        return Cell(task, env, demos, rollouts, monitor.calibrate(rollouts), policy)


def add_options(options: argparse.ArgumentParser) -> None:
    options.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    options.add_argument("--episodes", type=int, default=20, help="per fault and severity")


def cells(args: argparse.Namespace) -> list[tuple[str, str, int, bool]]:
    """(task, sensors, episodes, quick) for each cell to run."""
    if args.quick:
        return [("MountainCar", "clean", 2, True)]
    return [(name, sensors, args.episodes, False) for name in args.tasks for sensors in NOISES]
