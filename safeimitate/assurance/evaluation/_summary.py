"""From per-episode rows to a table of measures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from safeimitate.assurance.evaluation._intervals import Sample, mean_interval, median_interval
from safeimitate.assurance.evaluation._rows import COLUMNS, OPTIONAL_COLUMNS, OPTIONAL_MEASURES
from safeimitate.assurance.runs._checks import listed
from safeimitate.conformal import check_level

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("false_alarm", "caught", "delay", "warned", "right_sensor", "auroc")
# The others are shares of events, and a fault that caused one failure must not weigh as much as one that
# caused a hundred.
_AVERAGED = ("false_alarm", "caught", "auroc", "failure_rate", "intrusion")
_LOWER_IS_BETTER = ("false_alarm", "delay", "spoiled", "failure_rate", "intrusion")


def summarise(
    rows: "pd.DataFrame",
    by: str | Sequence[str] = ("monitor", "fault"),
    *,
    over: Sequence[str] | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """One row per group: each measure ``m``, its interval ``m_low`` to ``m_high``, and its count ``m_n``.

    ``false_alarm``, ``caught`` and ``auroc`` are averaged over conditions. ``delay`` is the median over all
    the group's alarms from onset on, and the others are shares of all its failures, successes or alarms on
    sensor faults. The intervals allow for episodes on the same seed being alike. If the rows have a column
    ``calibration``, they include the variance between calibrations, and ``m_worst`` is under the worst one.

    Args:
        rows: From `judge_episodes`. Add columns of your own, such as the task, and concatenate.
        by: The columns to group by.
        over: The columns that tell conditions apart. By default "fault" and every column that you added.
        confidence: The level of the two-sided intervals.
    """
    import pandas as pd

    confidence = check_level("confidence", confidence)
    by = listed(by)
    samples, groups = samples_in(rows, over, by), group_codes(rows, by)
    suffixes = ("", "_low", "_high", "_n", *["_worst"] * ("calibration" in rows))
    table = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        line = {column: rows[column].iloc[members[0]] for column in by} | {"episodes": len(members)}
        for name, sample in samples.items():
            known = sample.where(members[~np.isnan(sample.values[members])])
            estimate = (median_interval if name == "delay" else mean_interval)(known, confidence)
            figures = *estimate, len(known.values), _worst(name, known) if "_worst" in suffixes else None
            line |= zip((name + suffix for suffix in suffixes), figures, strict=False)
        table.append(line)
    return pd.DataFrame(table, columns=[*by, "episodes", *(name + s for name in samples for s in suffixes)])


def samples_in(rows: "pd.DataFrame", over: Sequence[str] | None, needed: Sequence[str]) -> dict[str, Sample]:
    """By measure, a value for each row, which is NaN where the measure does not apply."""
    import pandas as pd

    if over is None:
        over = [column for column in rows if column not in COLUMNS | OPTIONAL_COLUMNS]
    if missing := [c for c in (*needed, *over, "fault", "episode", "seed", *MEASURES) if c not in rows]:
        raise ValueError(f"rows has no column {missing[0]!r}. Its columns are {list(rows)}.")
    cells, one = group_codes(rows, ["fault", *over]), np.zeros(len(rows), int)
    seeds = pd.factorize(rows["seed"].fillna(-1 - rows["episode"]))[0]
    calibrations = pd.factorize(rows["calibration"])[0] if "calibration" in rows else one
    return {
        name: Sample(
            rows[name].to_numpy(float, na_value=np.nan),
            cells if name in _AVERAGED else one,
            seeds,
            calibrations,
        )
        for name in measures_in(rows)
    }


def _worst(measure: str, sample: Sample) -> float:
    parts = (sample.where(sample.calibrations == own) for own in np.unique(sample.calibrations))
    figures = [float(np.median(part.values)) if measure == "delay" else part.mean()[0] for part in parts]
    return (max if measure in _LOWER_IS_BETTER else min)(figures, default=np.nan)


def measures_in(rows: "pd.DataFrame") -> list[str]:
    """The measures that the rows have. Some need a backup or a safety action."""
    return [*MEASURES, *(name for name in OPTIONAL_MEASURES if name in rows)]


def group_codes(rows: "pd.DataFrame", columns: list[str]) -> np.ndarray:
    """Each row's group, numbered in order of appearance."""
    if not columns:
        return np.zeros(len(rows), int)
    return (
        rows.groupby([*dict.fromkeys(columns)], sort=False, dropna=False, observed=True).ngroup().to_numpy()
    )
