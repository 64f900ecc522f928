"""How many unknowns slip through, beside MAPIE and crepes at the same coverage? And which gate is best?

Every method wraps the same random forest. The peers' level is set, on the test data, to the one at which
their coverage comes nearest to ours from below, which favours them. "Told the unknowns" is a forest trained
with examples of the held-out classes, at that same coverage: a yardstick, not an open-set method.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from crepes import WrapClassifier
from mapie.classification import SplitConformalClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

from safeimitate.conformal import OpenSetClassifier
from safeimitate.detectors import DETECTORS

from . import _uci
from ._common import parser, run_jobs
from ._held_out import Split, hold_out, judge, judge_classifier

LEVELS = np.arange(0.8, 0.995, 0.001)
OTHER_GATES = ["KNN", "LOF", "ABOD", "RKDE", "OCSVM", "LODA", "IsolationForest"]


def peer_sets(forest: Any, split: Split, seed: int) -> dict[str, list[np.ndarray]]:
    """Each peer's sets for the test part and the unknown part, of shape (samples, classes, levels)."""
    queries = split.test[0], split.unknown[0]
    mapie = SplitConformalClassifier(forest, confidence_level=LEVELS.tolist(), random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # it warns when calibration lacks a rare class
        mapie.conformalize(*split.calibration)
    sets = {"MAPIE": [mapie.predict_set(X)[1] for X in queries]}
    for name, by_class in ("crepes", False), ("crepes by class", True):
        crepes = WrapClassifier(forest).calibrate(*split.calibration, class_cond=by_class, seed=seed)
        sets[name] = [crepes.predict_p(X)[..., None] > 1 - LEVELS for X in queries]
    return sets


def told_the_unknowns(split: Split, coverage: float, seed: int) -> float:
    shown, hidden = np.array_split(split.unknown[0], 2)
    X = np.vstack([split.train[0], shown])
    forest = RandomForestClassifier(50, random_state=seed).fit(X, np.arange(len(X)) >= len(split.train[0]))
    threshold = np.quantile(forest.predict_proba(split.test[0])[:, 1], coverage)
    return float(np.mean(forest.predict_proba(hidden)[:, 1] <= threshold))


def one_run(name: str, path: Path, size: int, gates: list[str], seed: int) -> list[dict[str, Any]]:
    X, y = _uci.load(path)
    split = hold_out(X, np.unique(y, return_inverse=True)[1], seed, size)
    forest = RandomForestClassifier(random_state=seed).fit(*split.train)
    frozen = FrozenEstimator(forest)
    results = {"ours": judge_classifier(OpenSetClassifier(frozen), split)}
    coverage = results["ours"]["coverage"]
    for peer, (known, unknown) in peer_sets(forest, split, seed).items():
        at_levels = [
            judge(forest.classes_, split, known[..., i], unknown[..., i]) for i in range(len(LEVELS))
        ]
        results[peer] = [at_levels[0], *(level for level in at_levels if level["coverage"] <= coverage)][-1]
    results["told the unknowns"] = {"missed": told_the_unknowns(split, coverage, seed)}
    for gate in gates:
        results[f"{gate} gate"] = judge_classifier(
            OpenSetClassifier(frozen, DETECTORS[gate](), random_state=seed), split
        )
    return [{"data": name, "seed": seed, "method": method, **row} for method, row in results.items()]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "open_set_comparison")
    _uci.add_options(options)
    options.add_argument("--splits", type=int, default=5, help="choices of the classes held out")
    options.add_argument("--size", type=int, default=6_000, help="most rows to train and calibrate on")
    args = options.parse_args(argv)
    files = _uci.locate(args, ["optdigits"] if args.quick else list(_uci.MULTICLASS))
    size, gates, splits = (1_000, ["LODA"], 1) if args.quick else (args.size, OTHER_GATES, args.splits)
    jobs = [(name, path, size, gates, seed) for name, path in files.items() for seed in range(splits)]
    results = pd.DataFrame([row for rows in run_jobs(one_run, jobs, args) for row in rows])
    results.to_csv(args.out / "comparison.csv", index=False)

    summary = results.groupby("method", sort=False)[["coverage", "missed", "known_ambiguity"]].mean()
    untuned = results[~results["data"].isin(_uci.TUNED_ON)]
    print(
        summary.assign(missed_on_sets_not_tuned_on=untuned.groupby("method")["missed"].mean())
        .round(3)
        .to_string()
    )
    for measure in "missed", "coverage":
        table = results[~results["method"].str.endswith("gate")].pivot_table(
            measure, "data", "method", sort=False
        )
        print(f"\n{measure}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
