"""The monitor on a cell's recordings: whole, by subsets of its signals, and beside rivals of Δmax."""

import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr

import safeimitate as si
from experiments._cells import calibrated
from experiments._ranked import ALPHA, ranked
from experiments._recordings import NOMINAL, Plan, Recordings, succeeded
from safeimitate.assurance import judge_episodes
from safeimitate_envs import TASKS

OURS = "safeimitate"
MEASURES = ("delta_max", "delta_star", "bayesian_surprise")
_BINS, _SPAN = 32, 12  # as for the built-in incongruence signal


def disagreements(policy: Any, space: Any, episode: si.Episode) -> dict[str, np.ndarray]:
    """Each measure of disagreement between the clone's two ensembles, averaged over time."""
    # Shape (steps, action dimensions, 2 ensembles, values).
    opinions = np.array([policy.distributions(seen) for seen in episode.observations[: len(episode)]])
    continuous = isinstance(space, gym.spaces.Box)
    values = {"variance": (opinions[..., :1] if continuous else opinions).var(axis=2).sum(axis=(1, 2))}
    if continuous:
        edges = np.linspace(space.low, space.high, _BINS + 1, axis=1)
        spreads = np.maximum(opinions[..., 1:], np.diff(edges)[:, None, :1])
        opinions = np.diff(
            ndtr((edges[:, None, 1:-1] - opinions[..., :1]) / spreads), prepend=0.0, append=1.0
        )
    opinions = opinions.clip(1e-12, None)
    values |= {name: getattr(si, name)(opinions[:, :, 0], opinions[:, :, 1]).max(axis=1) for name in MEASURES}
    return {f"plain {name}": lfilter([1 / _SPAN], [1, 1 / _SPAN - 1], own) for name, own in values.items()}


def variants(monitor: si.SafetyMonitor, rollouts: list[si.Episode]) -> dict[str, Any]:
    """The monitor without each signal and with each alone, and each disagreement under a plain rank."""
    names = list(monitor.signals)
    found: dict[str, Any] = {
        f"without {name}": monitor.only(*(other for other in names if other != name)) for name in names
    }
    found |= {f"only {name}": monitor.only(name) for name in names}
    scorer = functools.cache(functools.partial(disagreements, monitor.policy, monitor.action_space))
    return found | ranked(scorer, succeeded(rollouts))


def judge_monitor(plan: Plan, recordings: Recordings) -> pd.DataFrame:
    """The rows of the monitor with its default settings, after each calibration."""
    rows = [
        judge_episodes(recordings.tests, {OURS: monitor}).assign(calibration=index)
        for index, monitor in enumerate(_monitors(plan, recordings))
    ]
    return pd.concat(rows, ignore_index=True)


def judge_variants(plan: Plan, recordings: Recordings) -> pd.DataFrame:
    """The rows of the ablation: the first calibration, on the first quarter of each condition's episodes."""
    monitor = next(_monitors(plan, recordings))
    tests = {name: episodes[: -(-len(episodes) // 4)] for name, episodes in recordings.tests.items()}
    monitors = {OURS: monitor} | variants(monitor, recordings.calibrations[0])
    return judge_episodes(tests, monitors).assign(calibration=0)


def _monitors(plan: Plan, recordings: Recordings) -> Iterator[si.SafetyMonitor]:
    fitted = calibrated(TASKS[plan.task].make(), recordings.demos, [])
    episode = recordings.tests[NOMINAL][0]
    if plan.guarded == "clone" and not np.allclose(
        fitted.policy.predict(episode.observations[:-1])[0], episode.actions, atol=1e-4
    ):
        raise ValueError(f"Another clone recorded {plan}. Delete that cell's episodes and baselines.")
    for rollouts in recordings.calibrations:
        with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
            monitor = copy.deepcopy(fitted).calibrate(rollouts, ALPHA)
        yield monitor
