"""Each method's verdicts on a pool, as one row per method, calibration and test episode."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import safeimitate as si
from experiments._own import released
from experiments._own.pools import Pool
from experiments._ranked import ALPHA
from safeimitate.baselines import BaselineSet, peak_threshold

RELEASED, DEFAULT, RISK = "Version 0.2.0", "Default monitor", 'only("risk")'
FEWER = {"Default, ten failures marked": 10, "Default, none marked": 0}
#: Each baseline's title in the tables.
BASELINES = {
    "timer": "Timer",
    "stac": "STAC-style",
    "rnd": "RND",
    "fiper": "FIPER-style",
    "fail_detect_embedding": "FAIL-Detect-style",
    "safe": "SAFE-style",
    "extra_trees": "Extra trees",
}
EARLY = 0.25  # of the time limit

Verdicts = Iterable[Any]  # of each test episode: its alarms, and its statistic


def _rows(pool: Pool, method: str, draw: int, verdicts: Verdicts) -> list[dict[str, Any]]:
    early, rows = round(EARLY * max(map(len, pool.episodes))), []
    for index, (alarm, statistic) in zip(pool.splits[draw].test, verdicts, strict=True):
        row = {"task": pool.name, "method": method, "calibration": draw, "episode": index}
        row |= {
            "failed": index in pool.in_time,
            "flagged": alarm.any(),
            "early_peak": statistic[:early].max(),
        }
        if row["failed"]:
            in_time, first = pool.in_time[index], alarm.argmax()
            row["in_time"] = float(row["flagged"] and in_time[first])
            row["when"] = (first + 1) / len(alarm) if row["flagged"] else np.nan
            row["savable"] = float(in_time[0]) if pool.replayed else np.nan
        rows.append(row)
    return rows


def judge_baselines(pool: Pool, effort: float) -> pd.DataFrame:
    """They train on all the failures and half the successes of a calibration, and rank the other half."""
    planned = not {"chunk", "chunk_mse"}.isdisjoint(pool.episodes[0].extras or ())
    rows, names = [], [name for name in BASELINES if planned or name != "stac"]
    for draw, split in enumerate(pool.splits):
        _, calibration, tests = pool.parts(split)
        successes = [episode for episode in calibration if not episode.failed]
        ranked = successes[::2]
        training = pool.pick(split.fitting) + [episode for episode in calibration if episode not in ranked]
        baselines = BaselineSet(names, action_space=pool.action_space, seed=draw, effort=effort)
        baselines.fit(None, training)
        nominal, scores = ([*map(baselines.score, part)] for part in (ranked, tests))
        for name in names:
            limit = peak_threshold([own[name].max() for own in nominal], ALPHA)
            rows += _rows(pool, BASELINES[name], draw, ((own[name] > limit, own[name]) for own in scores))
    return pd.DataFrame(rows)


def judge_monitor(pool: Pool) -> pd.DataFrame:
    """The default monitor, the same with only its risk signal, and the default with `FEWER` failures."""
    rows, monitor = [], si.SafetyMonitor(action_space=pool.action_space, seed=0)
    for draw, split in enumerate(pool.splits):
        demos, calibration, tests = pool.parts(split)
        if draw == 0 or len(split.fitting):
            monitor.fit(demos)
        for name, count in ({DEFAULT: len(calibration)} | FEWER).items():
            dropped = [episode for episode in calibration if episode.failed][count:]
            try:
                with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
                    monitor.calibrate([episode for episode in calibration if episode not in dropped], ALPHA)
            except si.BlindCalibrationError as error:
                print(f"{name} on {pool.name}, draw {draw}, flags nothing. {error}", file=sys.stderr)
                silent = [np.zeros((2, len(episode))) for episode in tests]
                rows += _rows(pool, name, draw, silent) + _rows(pool, RISK, draw, silent) * (name == DEFAULT)
                continue
            for method, own in (
                {name: monitor} | ({RISK: monitor.only("risk")} if name == DEFAULT else {})
            ).items():
                rows += _rows(pool, method, draw, ((t.alarm, t.statistic) for t in map(own.score, tests)))
    return pd.DataFrame(rows)


def judge_released(pool: Pool, checkout: Path) -> pd.DataFrame:
    """The default monitor of the version in ``checkout``. It needs actions, so extras stand in for none."""
    episodes, demos = pool.episodes + pool.demos, len(pool.episodes) + np.arange(len(pool.demos))
    actions = [
        np.column_stack([*(e.extras or {}).values()]) if e.actions is None else e.actions for e in episodes
    ]
    parts = zip(*(split._replace(fitting=np.r_[demos, split.fitting]) for split in pool.splits), strict=True)
    arrays: dict[str, Any] = dict(zip(released.PARTS, parts, strict=True)) | {
        "observations": np.concatenate([episode.observations[: len(episode)] for episode in episodes]),
        "actions": np.concatenate(actions),
        "lengths": list(map(len, episodes)),
        "failed": [bool(episode.failed) for episode in episodes],
        "seeds": [-1 if episode.seed is None else episode.seed for episode in episodes],
        "bounds": released.action_bounds(pool.action_space),
        "alpha": ALPHA,
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "episodes.npz"), Path(folder, "traces.npz")
        np.savez(source, **arrays)
        subprocess.run(
            [sys.executable, "-P", released.__file__, checkout.resolve(), source, target], check=True
        )
        with np.load(target) as traces:
            for draw, split in enumerate(pool.splits):
                rows += _rows(pool, RELEASED, draw, (traces[f"{draw} {i}"] for i in range(len(split.test))))
    return pd.DataFrame(rows)
