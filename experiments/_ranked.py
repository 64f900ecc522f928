"""Alarms from plain scores, by the conformal rank of each episode's peak. Nothing here knows the monitor."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
import pandas as pd

import safeimitate as si
from experiments._recordings import Plan, Recordings, succeeded
from safeimitate.assurance import judge_episodes
from safeimitate.baselines import FAULT_BASELINES, BaselineSet, peak_threshold
from safeimitate_envs import TASKS

ALPHA = 0.05
PER_STEP = "per-step threshold"
BASELINES = [name for name in FAULT_BASELINES if not name.startswith("pca")]

Scorer = Callable[[si.Episode], Mapping[str, np.ndarray]]


class Thresholded:
    """A monitor that alarms once one of ``scorer``'s scores has exceeded ``threshold``."""

    def __init__(self, scorer: Scorer, name: str, threshold: float) -> None:
        self.scorer, self.name, self.threshold = scorer, name, threshold

    def score(self, episode: si.Episode) -> SimpleNamespace:
        statistic = self.scorer(episode)[self.name]
        return SimpleNamespace(statistic=statistic, alarm=np.maximum.accumulate(statistic) > self.threshold)


def ranked(scorer: Scorer, nominal: Sequence[si.Episode]) -> dict[str, Thresholded]:
    """A monitor for each score, with a false-alarm rate of at most ``ALPHA`` per episode."""
    scores = list(map(scorer, nominal))
    peaks = {name: [own[name].max() for own in scores] for name in scores[0]}
    return {name: Thresholded(scorer, name, peak_threshold(own, ALPHA)) for name, own in peaks.items()}


def judge_baselines(plan: Plan, recordings: Recordings) -> pd.DataFrame:
    """Each trains once, on half of the first calibration, and scores every other episode once."""
    first, *others = map(succeeded, recordings.calibrations)
    training, calibrations = first[: len(first) // 2], [first[len(first) // 2 :], *others]
    baselines = BaselineSet(BASELINES, action_space=TASKS[plan.task].make().action_space, effort=plan.effort)
    scorer, rows = functools.cache(baselines.fit(succeeded(recordings.demos), training).score), []
    for index, nominal in enumerate(calibrations):
        monitors = ranked(scorer, nominal)
        steps = np.concatenate([scorer(episode)["isolation_forest"] for episode in nominal])
        monitors[PER_STEP] = Thresholded(scorer, "isolation_forest", np.quantile(steps, 1 - ALPHA))
        rows.append(judge_episodes(recordings.tests, monitors).assign(calibration=index))
    return pd.concat(rows, ignore_index=True)
