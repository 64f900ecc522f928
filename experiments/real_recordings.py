"""On recordings of real machines, does the monitor beat PCA, a linear autoregression and PyOD's best?

The data, under the folder given as --data, are the Tennessee Eastman plant, the ALFA flights and a LeRobot
recording. Every method learns from the same episodes, and takes its threshold from the same others by the
conformal rank at α = 0.05. A rerun resumes. After a change to the monitor, use --rescore.
"""

import argparse
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pandas as pd

import safeimitate as si
from experiments import _real_data, real_logs
from experiments._common import parser
from experiments._markdown import publish
from experiments._real_data import FLIGHT_FAULTS, UNSEEN_FAULTS, Split
from safeimitate.baselines import BaselineSet, peak_threshold
from safeimitate.baselines._base import Units, moving_mean

ALPHA, OURS, PYOD = 0.05, "safeimitate", "PyOD"
LINEAR = {"autoregression": "Autoregression", "pca_t2": "PCA, T²", "pca_q": "PCA, Q"}
DETECTORS = ("IsolationForest", "LODA", "KNN", "LOF", "EGMM", "OCSVM")
SPANS = (1, 10, 30)  # steps over which a detector's scores are averaged; the best counts
_MOST_ROWS = 1000  # that a detector learns from

#: Each study's splits, given the folder and the repeat, and how many there are.
STUDIES: dict[str, tuple[Callable[[Path, int], Split], int]] = {
    "plant-48": (lambda folder, repeat: _real_data.plant(folder, 48, repeat), 5),
    "plant-20": (lambda folder, repeat: _real_data.plant(folder, 20, repeat), 5),
    "aircraft": (_real_data.aircraft, 30),
    "robot-random": (lambda folder, repeat: _real_data.robot(folder, "random", repeat, 8), 8),
    "robot-later": (lambda folder, repeat: _real_data.robot(folder, "later", repeat, 8), 8),
}

#: A method's name, its scores of each calibration episode and each test, and its threshold.
Scored = tuple[str, list[np.ndarray], list[np.ndarray], float]


def monitor(split: Split, seed: int) -> Iterator[Scored]:
    with warnings.catch_warnings(action="ignore"):
        guard = si.SafetyMonitor(seed=seed).fit(split.fit)
        guard.calibrate(split.calibration, ALPHA, stretch=split.stretch)
    episodes = split.calibration * bool(split.stretch), [test.episode for test in split.tests]
    nominal, tests = ([guard.score(episode).statistic for episode in part] for part in episodes)
    yield OURS, nominal, tests, guard.threshold


def _ranked(name: str, split: Split, scores: list[np.ndarray]) -> Scored:
    """``scores`` are those of the calibration episodes, then of the tests."""
    nominal, length = scores[: len(split.calibration)], split.stretch
    units = [own[: len(own) // length * length].reshape(-1, length) if length else [own] for own in nominal]
    peaks = [unit.max() for own in units for unit in own]
    return name, nominal, scores[len(nominal) :], peak_threshold(peaks, ALPHA)


def baselines(split: Split, seed: int) -> Iterator[Scored]:
    from experiments._pyod import COUNTERPARTS

    episodes = [*split.calibration, *(test.episode for test in split.tests)]
    space = gym.spaces.Box(-np.inf, np.inf, split.fit[0].actions.shape[1:])
    scored = [*map(BaselineSet(LINEAR, action_space=space).fit(split.fit, split.fit).score, episodes)]
    for name, title in LINEAR.items():
        yield _ranked(title, split, [own[name] for own in scored])

    known, rows = (
        np.concatenate([np.hstack([own.observations[: len(own)], own.actions]) for own in part])
        for part in (split.fit, episodes)
    )
    known, rows = map(Units(known), (known, rows))
    ends = np.cumsum([len(own) for own in episodes])[:-1]
    sample = known[np.random.default_rng(seed).permutation(len(known))[:_MOST_ROWS]].astype(float)
    distinct, places = np.unique(rows, axis=0, return_inverse=True)  # a fault's episode begins as a sound one
    for name in DETECTORS:
        detector = COUNTERPARTS[name]()
        if "random_state" in detector.get_params():
            detector.set_params(random_state=seed)
        scores = detector.fit(sample).decision_function(distinct.astype(float))[places.ravel()]
        scores -= np.median(detector.decision_scores_)  # as averages begin at 0
        for span in SPANS:
            label = f"{PYOD}'s best: {type(detector).__name__}, mean of {span}"
            yield _ranked(label, split, [moving_mean(own, span) for own in np.split(scores, ends)])


def _first(above: np.ndarray) -> int:
    return int(np.append(above, True).argmax())


def measure(split: Split, scored: Scored) -> Iterator[dict]:
    """A row for each test. A delay runs to the episode's end if the threshold is never passed."""
    method, nominal, tests, threshold = scored
    for (_, onset, fault, name), scores in zip(split.tests, tests, strict=True):
        false_alarm, delay = bool((scores[:onset] > threshold).any()), _first(scores[onset:] > threshold)
        caught = not false_alarm and onset + delay < len(scores)
        row = {"method": method, "name": name, "fault": fault, "false alarm": false_alarm}
        row |= {"caught": caught, "delay": delay}
        if length := split.stretch:
            published = np.sort(np.concatenate(nominal))[-10]
            unseen = np.quantile([own[:onset] for own in tests], 0.99)
            stretches = scores[: onset // length * length].reshape(-1, length)
            row |= {
                "false alarm": (stretches > threshold).any(axis=1).mean(),
                "detection": (scores[onset:] > published).mean(),
                "published delay": _first(scores[onset:] > published),
                "sound rows": (scores[:onset] > published).mean(),
                "unseen": (scores[onset:] > unseen).mean(),
            }
        yield row


def trial(methods: Callable, study: str, repeat: int, args: argparse.Namespace) -> pd.DataFrame:
    path = args.out / methods.__name__ / f"{study}-{repeat}.csv"
    if not path.exists():
        split = STUDIES[study][0](args.data, repeat)
        rows = pd.DataFrame([row for scored in methods(split, repeat) for row in measure(split, scored)])
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(unfinished := path.with_suffix(".unfinished"), index=False)
        unfinished.replace(path)
    rows = pd.read_csv(path, dtype={"fault": str, "name": str}, keep_default_na=False)
    return rows.assign(study=study, repeat=repeat)


def _with_worst(rows: pd.DataFrame, column: str, groups: pd.Series, digits: int = 2) -> str:
    each = rows[column].groupby(groups).mean()
    return f"{rows[column].mean():.{digits}f}" + f" ({each.min():.{digits}f})" * bool(each.nunique() > 1)


def _plant(rows: pd.DataFrame) -> dict[str, str]:
    seen = rows[~rows["fault"].isin(UNSEEN_FAULTS)]
    return {
        "Detection": _with_worst(seen, "detection", seen["repeat"], 3),
        "Delay": f"{seen['published delay'].median():g}",
        "Sound rows above": f"{rows['sound rows'].mean():.3f}",
        "Detection at 1 % of them": f"{seen['unseen'].mean():.3f}",
        "Delay at α": f"{seen['delay'].median():g}",
        "False alarms": f"{rows['false alarm'].mean():.3f}",
    }


def _aircraft(rows: pd.DataFrame) -> dict[str, str]:
    faulty = rows[rows["fault"] != ""]
    by_fault = faulty.groupby("fault")["caught"].mean()
    return {
        "Caught": _with_worst(faulty, "caught", faulty["repeat"] // 5),
        "False alarms": f"{rows['false alarm'].mean():.3f}",
        "Delay, s": f"{faulty['delay'][faulty['caught']].median() / 10:.1f}",
    } | {fault.capitalize(): f"{by_fault.get(fault, np.nan):.2f}" for fault in FLIGHT_FAULTS}


def _robot(rows: pd.DataFrame) -> dict[str, str]:
    by_fault = dict(iter(rows.groupby("fault")))
    return {
        fault.capitalize(): _with_worst(by_fault[fault], "caught", by_fault[fault]["repeat"])
        for fault in real_logs.FAULTS
    } | {"False alarms": f"{by_fault['']['false alarm'].mean():.3f}"}


def table(study: str, rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each method, with the worst repeat in brackets. PyOD's best is chosen in hindsight."""
    columns = {"plant": _plant, "aircraft": _aircraft, "robot": _robot}[study.partition("-")[0]]
    faulty = rows[~rows["fault"].isin(["", *UNSEEN_FAULTS]) & rows["method"].str.startswith(PYOD)]
    merits = faulty.groupby("method")["detection" if columns is _plant else "caught"].mean()
    beaten = merits.sort_values().index[:-1]
    shown = rows[~rows["method"].isin(beaten)].groupby("method", sort=False)
    return pd.DataFrame({method: columns(own) for method, own in shown}).T.rename_axis("Method")


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "real_recordings")
    options.add_argument("--data", type=Path, required=True, help="the folder that holds real/ and demos/")
    options.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    options.add_argument("--repeats", type=int, help="at most so many splits of each study")
    options.add_argument("--rescore", action="store_true", help="do not reuse the monitor's files")
    options.add_argument("--no-baselines", action="store_true", help="run only the monitor")
    args = options.parse_args(arguments)
    if not (args.data / "real/tep/tep.npz").exists():
        options.error(f"there is no real/tep/tep.npz in {args.data}")
    if args.rescore:
        shutil.rmtree(args.out / monitor.__name__, ignore_errors=True)
    studies, most = (["plant-48"], 1) if args.quick else (args.studies, args.repeats)
    tables = {}
    for study in studies:
        jobs = (
            joblib.delayed(trial)(methods, study, repeat, args)
            for methods in [monitor, baselines][: 2 - args.no_baselines]
            for repeat in range(STUDIES[study][1])[:most]
        )
        tables[study] = table(study, pd.concat(joblib.Parallel(args.jobs)(jobs), ignore_index=True))
    publish(tables, args.out)


if __name__ == "__main__":
    main()
