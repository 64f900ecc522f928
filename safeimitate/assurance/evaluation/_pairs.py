"""Tests of whether two monitors differ on the same episodes."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from safeimitate.assurance.evaluation._intervals import Sample, difference_test
from safeimitate.assurance.evaluation._summary import group_codes, samples_in
from safeimitate.assurance.runs._checks import listed
from safeimitate.assurance.runs._conditions import OVERALL
from safeimitate.conformal import check_level

if TYPE_CHECKING:
    import pandas as pd

_FIGURES = ("difference", "difference_low", "difference_high", "p_value")


def compare(
    rows: "pd.DataFrame",
    measures: str | Sequence[str] = "caught",
    *,
    reference: str | None = None,
    all_pairs: bool = False,
    by: str | Sequence[str] = (),
    over: Sequence[str] | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """One row per pair: the ``difference`` of ``monitor`` less ``other``, its interval, and its p-values.

    The test is two-sided and paired on seeds and calibrations, and counts the variance of both. ``p_holm`` is
    adjusted for all rows of the table by Holm's method; the intervals and ``p_value`` are not.

    Args:
        rows: From `judge_episodes`, or `Evaluation.rows`.
        measures: One or several of those of `summarise`, other than ``delay``.
        reference: The monitor that is compared with each other one. By default the first with the measure.
        all_pairs: Compare every monitor with every other.
        by: Columns, such as "fault", in each of whose groups to test. By default there is one overall test.
        over: As for `summarise`.
        confidence: The level of the two-sided intervals.
    """
    import pandas as pd

    confidence = check_level("confidence", confidence)
    measures, by = listed(measures), listed(by)
    samples = samples_in(rows, over, ["monitor", *by])
    codes, names = pd.factorize(rows["monitor"])
    if reference is not None and (all_pairs or reference not in list(names)):
        raise ValueError(f"reference must be one of {list(names)}, without all_pairs; got {reference!r}.")
    groups, table = group_codes(rows, by), []
    for measure in dict.fromkeys(measures):
        if measure == "delay" or measure not in samples:
            why = " Each monitor's delay is over other episodes, those that it caught." * (measure == "delay")
            testable = [name for name in samples if name != "delay"]
            raise ValueError(f"The measures to compare are {', '.join(testable)}; got {measure!r}.{why}")
        sample = samples[measure]
        for group in np.unique(groups):
            members = np.flatnonzero((groups == group) & ~np.isnan(sample.values))
            own = {names[at]: sample.where(members[codes[members] == at]) for at in np.unique(codes[members])}
            for first, second in _pairs(list(own), reference, all_pairs):
                line = {"monitor": first, "other": second, "fault": OVERALL, "measure": measure}
                line |= {column: rows[column].iloc[members[0]] for column in by}
                figures = difference_test(*_in_shared_cells(own[first], own[second], line), confidence)
                table.append(line | dict(zip(_FIGURES, figures, strict=True)))
    frame = pd.DataFrame(
        table, columns=[*dict.fromkeys(["monitor", "other", "fault", *by]), "measure", *_FIGURES]
    )
    return frame.assign(p_holm=holm(frame["p_value"].to_numpy(float)))


def _pairs(names: list[str], reference: str | None, all_pairs: bool) -> list[tuple[str, str]]:
    if all_pairs:
        return list(itertools.combinations(names, 2))
    first = next(iter(names), None) if reference is None else reference
    return [(first, name) for name in names if name != first] if first in names else []


def _in_shared_cells(first: Sample, second: Sample, line: dict[str, Any]) -> tuple[Sample, Sample]:
    """An average over other conditions would differ for that reason alone."""
    if not len(shared := np.intersect1d(first.cells, second.cells)):
        raise ValueError(
            f"{line['monitor']!r} and {line['other']!r} have no condition in common. If a column that you "
            "added tells monitors apart, and not conditions, leave it out of over=."
        )
    return first.where(np.isin(first.cells, shared)), second.where(np.isin(second.cells, shared))


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values that bound the chance of any false finding among them, however they depend on each other.

    >>> holm(np.array([0.04, 0.01, 0.03]))
    array([0.06, 0.03, 0.06])
    """
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
