"""Is each detector's mean AUC as good as that of PyOD's counterpart?

Two settings: fitted on a contaminated benchmark and scoring that, or fitted on half its nominal rows and
scoring the rest. PyOD's detectors do not scale their input, so they are given standardised columns.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from safeimitate.detectors import DETECTORS, as_detector

from . import _uci
from ._benchmark_sets import Mother, Plan, plan_benchmarks
from ._common import parser, run_jobs
from ._pyod import COUNTERPARTS


def pyod_scores(name: str, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    peer, scaler = COUNTERPARTS[name](), StandardScaler().fit(train)
    if "random_state" in peer.get_params():
        peer.set_params(random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # its ABOD divides by zero on repeated rows
        peer.fit(scaler.transform(train))
        scores = peer.decision_scores_ if test is train else peer.decision_function(scaler.transform(test))
    return np.nan_to_num(scores, nan=np.nanmin(scores))  # a repeated row is as ordinary as any


def compare(name: str, mother: Mother, plans: list[Plan]) -> list[dict[str, Any]]:
    records = []
    for plan in plans:
        rows, anomalous = plan.build(mother)
        clean = ~anomalous & (np.arange(len(rows)) % 2 == 0)
        settings = {
            "contaminated": (rows, rows, anomalous),
            "clean": (rows[clean], rows[~clean], anomalous[~clean]),
        }
        for setting, (train, test, labels) in settings.items():
            for detector, make in DETECTORS.items():
                ours = roc_auc_score(
                    labels, as_detector(make(), seed=plan.seed).fit(train).anomaly_score(test)
                )
                record = {
                    "mother": name,
                    "setting": setting,
                    "detector": detector,
                    "ours": ours,
                    "pyod": np.nan,
                }
                if detector in COUNTERPARTS:
                    record["pyod"] = roc_auc_score(labels, pyod_scores(detector, train, test, plan.seed))
                records.append(record)
    return records


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "detector_quality")
    _uci.add_options(options)
    options.add_argument("--per-set", type=int, default=10, help="benchmarks per data set")
    args = options.parse_args(argv)
    files = _uci.locate(args, ["concrete"] if args.quick else _uci.EVERY_SET)
    size = (2, 150) if args.quick else (args.per_set, 600)
    planned = run_jobs(plan_benchmarks, [(path, *size) for path in files.values()], args)
    jobs = [(name, *plan) for name, plan in zip(files, planned, strict=True)]
    results = pd.DataFrame([row for rows in run_jobs(compare, jobs, args) for row in rows])
    results.to_csv(args.out / "auc.csv", index=False)
    for title, part in (
        ("all sets", results),
        ("sets not tuned on", results[~results["mother"].isin(_uci.TUNED_ON)]),
    ):
        means = part.groupby(["setting", "detector"], sort=False)[["ours", "pyod"]].mean()
        print(f"\nMean AUC, {title}\n{means.assign(lead=means['ours'] - means['pyod']).round(3).to_string()}")


if __name__ == "__main__":
    main()
