"""Which general-purpose anomaly detector is best? Emmott et al.'s benchmark, with its linear ANOVA."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from safeimitate.detectors import DETECTORS, as_detector

from . import _uci
from ._benchmark_sets import (
    DIFFICULTY,
    Factors,
    Mother,
    Plan,
    clusteredness,
    plan_benchmarks,
    point_difficulty,
)
from ._common import parser, run_jobs

ALGORITHMS = ["IsolationForest", "LODA", "LOF", "ABOD", "RKDE", "EGMM", "OCSVM", "SVDD"]
METRICS = ["logit_auc", "log_lift"]


def expected_average_precision(anomalies: int, points: int) -> float:
    """Under a random ranking. With few anomalies it is well above their share."""
    harmonic = np.sum(1 / np.arange(1, points + 1))
    return float(harmonic + (anomalies - 1) / (points - 1) * (points - harmonic)) / points


def metrics(anomalous: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    anomalies, points = int(anomalous.sum()), len(anomalous)
    half_a_pair = 0.5 / (anomalies * (points - anomalies))  # keeps a perfect ranking's logit finite
    auc = float(np.clip(roc_auc_score(anomalous, scores), half_a_pair, 1 - half_a_pair))
    lift = average_precision_score(anomalous, scores) / expected_average_precision(anomalies, points)
    return {"auc": auc, "logit_auc": np.log(auc / (1 - auc)), "log_lift": np.log(lift)}


def score_benchmarks(name: str, mother: Mother, plans: list[Plan]) -> list[dict[str, Any]]:
    records = []
    for plan in plans:
        rows, anomalous = plan.build(mother)
        described = {
            "mother": name,
            "seed": plan.seed,
            **plan.factors._asdict(),
            "points": len(rows),
            "columns": rows.shape[1],
            "anomalies": anomalous.sum(),
            "mean_difficulty": mother.difficulty[plan.chosen].mean(),
            "log_variance_ratio": clusteredness(mother.rows[plan.chosen], anomalous),
        }
        for algorithm in ALGORITHMS:
            start = time.process_time()
            scores = as_detector(DETECTORS[algorithm](), seed=plan.seed).fit(rows).anomaly_score(rows)
            seconds = time.process_time() - start
            records.append(
                {**described, "algorithm": algorithm, **metrics(anomalous, scores), "seconds": seconds}
            )
    return records


def against_authors(mother: Mother, reference: Path) -> dict[str, float]:
    """Our labels and difficulty scores beside the authors' own, row for row."""
    table = pd.read_csv(reference)
    labels, theirs = (table["ground.truth"] == "anomaly").to_numpy(), table["diff.score"].to_numpy()
    ours = point_difficulty(mother.rows, labels, seed=0)  # on their labels, to test this step alone
    return {
        "same_labels": np.mean(labels == mother.anomalous),
        "difficulty_rank_correlation": stats.spearmanr(ours, theirs).statistic,
        "our_mean": ours.mean(),
        "their_mean": theirs.mean(),
        "their_share_at_0_or_1": np.mean(np.minimum(theirs, 1 - theirs) < 1e-6),
    }


def anova(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    factors = [name for name in (*Factors._fields, "mother", "algorithm") if results[name].nunique() > 1]
    table = results.astype(dict.fromkeys(factors, str))
    terms = anova_lm(ols(f"{metric} ~ {' + '.join(factors)}", table).fit(), typ=2)
    return terms.assign(share_of_variance=terms["sum_sq"] / (results[metric].var() * (len(results) - 1)))


def algorithm_effects(results: pd.DataFrame) -> pd.DataFrame:
    """Every algorithm meets every benchmark, so its ANOVA effect is its mean less the grand mean.

    Benchmarks of one mother set are not independent, so the 95 % margins come from the spread between those.
    """
    effects = results.groupby("algorithm")[["auc", *METRICS, "seconds"]].mean()
    for metric in METRICS:
        effects[metric] -= results[metric].mean()
        by_mother = results.pivot_table(metric, "mother", "algorithm")
        centred = by_mother.sub(by_mother.mean(axis=1), axis=0)
        effects[f"{metric}_margin"] = centred.sem() * stats.t.ppf(0.975, len(centred) - 1)
    return effects.sort_values("logit_auc", ascending=False)


def plot(results: pd.DataFrame, effects: pd.DataFrame, path: Path) -> None:
    figure = Figure((10, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    for axes, metric in zip(top.subplots(1, 2, sharey=True), METRICS, strict=True):
        axes.barh(effects.index[::-1], effects[metric][::-1], xerr=effects[f"{metric}_margin"][::-1])
        axes.set(xlabel=f"effect on {metric.replace('_', ' ')}, with 95 % margin")
    panels = bottom.subplots(1, 4, sharey=True)
    for axes, factor in zip(panels, Factors._fields, strict=True):
        means = results.astype({factor: str}).pivot_table("logit_auc", factor, "algorithm")
        if factor == "difficulty":
            means = means.reindex(list(DIFFICULTY))
        axes.plot(means[effects.index], marker=".", label=list(effects.index))
        axes.set(xlabel=factor)
        axes.tick_params("x", labelrotation=30)
    panels[0].set(ylabel="mean logit auc")
    panels[-1].legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=90)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "anomaly_benchmark")
    _uci.add_options(options)
    options.add_argument(
        "--per-set", type=int, default=120, help="benchmarks per data set; 1800 takes them all"
    )
    options.add_argument(
        "--max-points", type=int, default=1_000, help="rows per benchmark; the authors' is 6000"
    )
    args = options.parse_args(argv)
    files = _uci.locate(args, ["concrete", "yeast"] if args.quick else _uci.EVERY_SET)
    size = (10, 100) if args.quick else (args.per_set, args.max_points)

    planned = dict(
        zip(files, run_jobs(plan_benchmarks, [(path, *size) for path in files.values()], args), strict=True)
    )
    jobs = [
        (name, mother, plans[start : start + 20])
        for name, (mother, plans) in planned.items()
        for start in range(0, len(plans), 20)
    ]
    results = pd.DataFrame([row for rows in run_jobs(score_benchmarks, jobs, args) for row in rows])
    results.to_csv(args.out / "benchmarks.csv", index=False)
    print(f"{len(results) // len(ALGORITHMS)} benchmarks from {len(files)} data sets")

    references = {name: path.parent / "emmott_reference" / path.name for name, path in files.items()}
    checks = {
        name: against_authors(planned[name][0], path) for name, path in references.items() if path.exists()
    }
    tables = {
        "generator": pd.DataFrame(checks).T,
        "anova": pd.concat({metric: anova(results, metric) for metric in METRICS}),
        "algorithms": algorithm_effects(results),
    }
    for name, table in tables.items():
        table.to_csv(args.out / f"{name}.csv")
        print(f"\n{table.round(3).to_string()}")
    plot(results, tables["algorithms"], args.out / "anomaly-benchmark.png")


if __name__ == "__main__":
    main()
