"""The episodes of one cell of the fault benchmark, which every monitor shares."""

import itertools
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import safeimitate as si
from experiments import _cells
from safeimitate_envs import TASKS

DEMONSTRATIONS, CALIBRATION, NOMINAL = "demonstrations", "calibration", "nominal"
_REPORTS = ("fault_onset", "fault_sensor")
_FACTS = ("seed", "terminated", "truncated", "failed")


class Plan(NamedTuple):
    """A cell, and how many episodes it has of each kind."""

    guarded: str
    task: str
    sensors: str
    episodes: int = 20  # per fault and severity; ten times as many are nominal
    calibrations: int = 5
    rollouts: int = 300
    demonstrations: int = 50
    effort: float = 1  # of the baselines' training

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Recordings(NamedTuple):
    demos: list[si.Episode]
    calibrations: list[list[si.Episode]]
    #: Under "nominal", and under names such as "bias mild".
    tests: dict[str, list[si.Episode]]

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            columns = dict(stored)
        ends = np.cumsum(columns["steps"])
        observations = np.split(columns.pop("observations"), (ends + np.arange(len(ends)) + 1)[:-1])
        actions = np.split(columns.pop("actions"), ends[:-1])
        groups: dict[str, list[si.Episode]] = {}
        for i, steps in enumerate(zip(observations, actions, strict=True)):
            facts = {key: column[i].item() for key, column in columns.items()}
            info = {key: facts[key] for key in _REPORTS if facts[key] >= 0}
            infos = [info | {"failure": False}] * facts["sound_steps"]
            infos += [info | {"failure": True}] * (facts["steps"] - facts["sound_steps"])
            episode = si.Episode(*steps, infos=infos, **{key: facts[key] for key in _FACTS})
            groups.setdefault(facts["group"], []).append(episode)
        calibrations = [groups.pop(name) for name in list(groups) if name.startswith(CALIBRATION)]
        return cls(groups.pop(DEMONSTRATIONS), calibrations, groups)


def record(plan: Plan, path: Path) -> None:
    """Run the cell's episodes, and keep of their infos only what the measures need."""
    task, noise = TASKS[plan.task], _cells.NOISES[plan.sensors]
    env = task.make(noise)

    def seed(group: str) -> int:
        return zlib.crc32(f"{plan.task} {plan.sensors} {group}".encode())

    demos = _cells.record(env, task.expert, plan.demonstrations, seed(DEMONSTRATIONS))
    policy = _cells.guarded_policy(plan.guarded, task, env, demos)
    groups = [_rows(DEMONSTRATIONS, demos)]
    counts = {f"{CALIBRATION} {i}": plan.rollouts for i in range(plan.calibrations)}
    for group, count in (counts | {NOMINAL: 10 * plan.episodes}).items():
        groups.append(_rows(group, _cells.record_enough(env, policy, count, seed(group))))
    for severity in _cells.SEVERITIES:
        for fault, wrap in task.faults(severity, noise, held_out=True).items():
            group = f"{fault} {severity}"
            groups.append(_rows(group, _cells.record(wrap(env), policy, plan.episodes, seed(group))))
    rows = list(itertools.chain(*groups))
    columns: dict[str, Any] = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
    np.savez(path, **columns)


def _rows(group: str, episodes: list[Any]) -> list[dict[str, Any]]:
    rows = []
    for episode in episodes:
        facts = {key: getattr(episode, key) for key in _FACTS}
        facts |= {key: episode.infos[-1].get(key, -1) for key in _REPORTS}
        sound_steps = sum(not info["failure"] for info in episode.infos)
        facts |= {"group": group, "steps": len(episode), "sound_steps": sound_steps}
        arrays = {"observations": episode.observations, "actions": episode.actions}
        rows.append({key: [value] for key, value in facts.items()} | arrays)
    return rows


def succeeded(episodes: list[si.Episode]) -> list[si.Episode]:
    return [episode for episode in episodes if not episode.failed]
