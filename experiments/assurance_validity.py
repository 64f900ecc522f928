"""Are certificates, their choices and miss bounds wrong no more often than they allow?

Each is repeated on a task whose true rates are known, beside the shortcut that it is meant to replace.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import safeimitate as si
from experiments import _ledge as ledge
from experiments._common import parser, run_jobs
from safeimitate.conformal import binomial_interval, binomial_upper_bound

CONFIDENCE, TARGET, EPSILON = 0.8, 0.1, 0.1  # a low confidence makes errors frequent enough to count
BLIND, RESCUE = 0.25, 0.05
LEVELS = (0.1, 0.2, 0.3, 0.5)
REPEATS = 10  # per calibration of the monitor


def certificates(block: int) -> list[dict]:
    """One guard under a fault mix."""
    monitor, rows = ledge.calibrated(block), []
    truth = ledge.failure_rate(monitor, RESCUE, BLIND)
    for seed in range(block * REPEATS, (block + 1) * REPEATS):
        mixed = {"faults": {"blind": ledge.Blind}, "mix": {"blind": BLIND}}
        found = _certify(ledge.Ledge(RESCUE), monitor, si.Constant(1), 80, seed, **mixed)
        shortcut = found.candidates[0].failure_rate < truth
        rows.append(
            {"truth": truth, "bound": found.bound, "wrong": found.bound < truth, "shortcut": shortcut}
        )
    return rows


def hopeless_choices(block: int) -> list[dict]:
    """The hardest case: five safety actions that fail independently, each just too often."""
    monitor, rows = ledge.calibrated(block).at_level(1.0), []
    actions = [si.Constant(1 + k) for k in range(ledge.RESCUES)]
    for seed in range(block * REPEATS, (block + 1) * REPEATS):
        found = _certify(ledge.Ledge(TARGET + 1e-6), monitor, actions, 50, seed, target=TARGET)
        fewest = min(sum(candidate.failures.values()) for candidate in found.candidates)
        rows.append(
            {"wrong": bool(found), "shortcut": binomial_upper_bound(fewest, 50, CONFIDENCE) <= TARGET}
        )
    return rows


def level_choices(block: int) -> list[dict]:
    """Four levels, of which the higher meet the target and the lower do not."""
    monitor, rows = ledge.calibrated(block), []
    truths = [ledge.failure_rate(monitor.at_level(level)) for level in LEVELS]
    for seed in range(block * REPEATS, (block + 1) * REPEATS):
        found = _certify(ledge.Ledge(), monitor, si.Constant(1), 60, seed, target=TARGET / 2, levels=LEVELS)
        truth = truths[found.candidates.index(found.chosen)] if found.chosen else np.nan
        seen = [
            t for t, each in zip(truths, found.candidates, strict=True) if each.failure_rate <= TARGET / 2
        ]
        rows.append(
            {"truth": truth, "wrong": truth > TARGET / 2, "shortcut": max(seen, default=0) > TARGET / 2}
        )
    return rows


def misses(block: int) -> list[dict]:
    """Levels from 39 failures. The shortcut takes the plain form's guarantee for the PAC form's."""
    monitor, rng, rows = ledge.calibrated(block), np.random.default_rng(block), []
    for _ in range(REPEATS):
        episodes = ledge.failures(39, rng)
        plain, sure = (si.calibrate_misses(monitor, episodes, EPSILON, 1, c) for c in (None, CONFIDENCE))
        missed, alarms = ledge.miss_and_false_alarm_rates(plain.monitor)
        surely_missed, _ = ledge.miss_and_false_alarm_rates(sure.monitor)
        low, high = plain.false_alarm_interval
        rows.append(
            {"missed": missed, "surely_missed": surely_missed, "false_alarms": alarms}
            | {"estimate": plain.false_alarms, "covered": low <= alarms <= high}
            | {"wrong": surely_missed > EPSILON, "shortcut": missed > EPSILON}
        )
    return rows


def _certify(
    env: ledge.Ledge, monitor: si.SafetyMonitor, actions: Any, n: int, seed: int, **options: Any
) -> si.Certificate:
    return si.certify(
        env, ledge.walk, monitor, actions, n, confidence=CONFIDENCE, seed=seed, progress=False, **options
    )


STUDIES = {
    "certificate": certificates,
    "choice, none good": hopeless_choices,
    "choice of level": level_choices,
    "miss bound": misses,
}


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.groupby("study", sort=False).agg(
        repeats=("wrong", "size"), wrong=("wrong", "mean"), shortcut=("shortcut", "mean")
    )
    ends = [binomial_interval(round(row.wrong * row.repeats), row.repeats) for row in table.itertuples()]
    table["low"], table["high"] = zip(*ends, strict=True)
    return table.assign(allowed=1 - CONFIDENCE)


def plot(rows: pd.DataFrame, table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8.5, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    at, errors = np.arange(len(table)), [table["wrong"] - table["low"], table["high"] - table["wrong"]]
    left.barh(at - 0.2, table["wrong"], 0.4, xerr=errors, label="safeimitate")
    left.barh(at + 0.2, table["shortcut"], 0.4, color="0.7", label="shortcut")
    left.axvline(1 - CONFIDENCE, color="k", ls=":", label="allowed")
    left.set(yticks=at, yticklabels=table.index, xlabel="share of repeats that are wrong", xlim=(0, 0.8))
    left.invert_yaxis()
    for column, label in (("missed", "plain"), ("surely_missed", f"confidence={CONFIDENCE}")):
        right.hist(rows[column].dropna(), np.linspace(0, 0.3, 25), histtype="step", lw=1.5, label=label)
    right.axvline(EPSILON, color="k", ls=":", label="ε")
    right.set(xlabel="true share of failures missed", ylabel="calibrations")
    for axes in (left, right):
        axes.legend(fontsize=8, frameon=False, loc="center right" if axes is right else "lower right")
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    args = parser(__doc__, "assurance_validity").parse_args(arguments)
    blocks = [(block,) for block in range(1 if args.quick else 40)]
    rows = pd.DataFrame(
        {"study": name, **row}
        for name, study in STUDIES.items()
        for own in run_jobs(study, blocks, args)
        for row in own
    )
    table = summary(rows)
    rows.to_csv(args.out / "repeats.csv", index=False)
    plot(rows, table, args.out / "assurance_validity.png")
    print(table.round(3).to_string())
    chose = rows.loc[rows["study"] == "choice of level", "truth"].notna().mean()
    means = rows[["missed", "surely_missed", "false_alarms", "estimate", "covered"]].astype(float).mean()
    print(f"A level was certified in {chose:.0%} of repeats. Means over the miss calibrations:")
    print(means.round(3).to_string())
    return table


if __name__ == "__main__":
    main()
