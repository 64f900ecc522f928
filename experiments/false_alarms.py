"""Over repeated calibrations, what share of fresh nominal episodes alarms, and does the PAC level hold?

Each task has one clone and one pool of its successful rollouts. Every repeat draws its calibration episodes
from the pool, and is tested on others from it.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import safeimitate as si
from experiments._common import parser, run_jobs
from experiments._markdown import markdown
from safeimitate.models import encode_all
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.statistic import heights, steepen
from safeimitate_envs import TASKS, failed

ALPHA = 0.05


class Form(NamedTuple):
    episodes: int
    repeats: int
    confidence: float | None = None


#: "least" and "pac" have just the episodes that the rank needs. "trained" trains too, and is slow.
FORMS = {"least": Form(19, 300), "trained": Form(70, 100), "pac": Form(59, 1000, 0.95)}


def channel_peaks(monitor: si.SafetyMonitor, episodes: list[si.Episode]) -> np.ndarray:
    """(episodes, phases, channels). All calibrations in which no signal learns give the same."""
    scorer = monitor._calibrated.scorer
    encoded = encode_all(episodes, scorer.layout.sensors, scorer.layout.actions)
    return np.array([peaks_of(scorer, own, scorer.statistic.scales.edges)[0] for own in encoded])


def statistic_peaks(monitor: si.SafetyMonitor, peaks: np.ndarray) -> np.ndarray:
    """Each episode's, from its `channel_peaks`."""
    statistic = monitor._calibrated.scorer.statistic
    found = heights(peaks, *statistic.scales[1:], statistic.channels.least_width)
    return steepen(statistic.channels, found).max(axis=1)


def repeat_calibrations(name: str, forms: list[Form], pool_size: int, tests: int) -> list[dict]:
    """A row per calibration."""
    task = TASKS[name]
    env = task.make()
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0)
    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        monitor.fit(si.rollout(env, task.expert, 50, seed=0, progress=False))
    rollouts = si.rollout(env, monitor.policy, pool_size, seed=1, failed=failed, progress=False)
    pool = [episode for episode in rollouts if not episode.failed]

    rows = []
    for form in forms:
        rng, peaks = np.random.default_rng(form.episodes), None
        for _ in range(form.repeats):
            chosen, fresh = np.split(rng.permutation(len(pool)), [form.episodes])
            monitor.calibrate([pool[index] for index in chosen], ALPHA, confidence=form.confidence)
            scored = fresh[: 3 if form.confidence else tests]
            traces = [monitor.score(pool[index]) for index in scored]
            alarms = np.array([trace.alarm.any() for trace in traces])
            if form.confidence:
                # Judging one calibration takes the whole pool. Only the scales change, so run it once.
                peaks = channel_peaks(monitor, pool) if peaks is None else peaks
                highest = statistic_peaks(monitor, peaks)
                above = highest > monitor.threshold
                same = np.allclose([trace.statistic.max() for trace in traces], highest[scored])
                if not same or (alarms != above[scored]).any():
                    raise RuntimeError("The pool's stored peaks do not give this calibration's alarms.")
                alarms = above[fresh]
            spared = monitor.guarantee.episodes - monitor.guarantee.ranked
            measured = {"spared": spared, "tests": len(alarms), "rate": alarms.mean()}
            rows.append({"task": name, **form._asdict(), **measured})
    return rows


def _line(rows: pd.DataFrame) -> dict[str, object]:
    first, rates = rows.iloc[0], rows["rate"]
    pac = pd.notna(first["confidence"])
    return {
        "Task": first["task"],
        "Form": f"PAC at {first['confidence']:.0%}" if pac else "plain",
        "Episodes (not ranked)": f"{first['episodes']} ({first['spared']})",
        "Calibrations": len(rows),
        "Tests each": first["tests"],
        "Mean false alarms, ± 2 s.e.": f"{rates.mean():.1%} ± {2 * rates.sem():.1%}",
        "Calibrations within α": f"{(rates <= ALPHA).mean():.1%}" if pac else "–",
    }


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__, "false_alarms")
    options.add_argument(
        "--tasks", nargs="+", default=["CartPole", "Pendulum", "Courier"], choices=list(TASKS)
    )
    options.add_argument("--forms", nargs="+", default=list(FORMS), choices=list(FORMS))
    args = options.parse_args(arguments)
    jobs = [(task, [FORMS[form] for form in args.forms], 2000, 100) for task in args.tasks]
    if args.quick:
        jobs = [("Courier", [Form(19, 30), Form(70, 2), Form(59, 40, 0.95)], 300, 50)]
    results = run_jobs(repeat_calibrations, jobs, args)
    rows = pd.DataFrame([row for own in results for row in own])
    rows.to_csv(args.out / "calibrations.csv", index=False)
    print(markdown(pd.DataFrame([_line(own) for _, own in rows.groupby(["task", "episodes"], sort=False)])))
    return rows


if __name__ == "__main__":
    from experiments import false_alarms  # workers cannot find the classes of __main__

    false_alarms.main()
