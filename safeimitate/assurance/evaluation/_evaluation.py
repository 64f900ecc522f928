"""The result of `evaluate`: its tables, other levels, tests, pictures and files."""

import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from safeimitate._archive import atomic_write
from safeimitate.assurance.evaluation import _saving, _tables
from safeimitate.assurance.evaluation._pairs import compare
from safeimitate.assurance.evaluation._rows import HIGHEST_LEVEL, OPTIONAL_MEASURES, measured
from safeimitate.assurance.evaluation._summary import measures_in, summarise
from safeimitate.assurance.runs._checks import listed
from safeimitate.assurance.runs._conditions import OVERALL
from safeimitate.conformal import check_level
from safeimitate.episodes import check_replaceable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure, SubFigure

LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2)
_PICTURES = (".png", ".svg", ".pdf")
_ROUNDING = 1 + 1e-9
_MEANINGS = {
    "caught": "within {within} steps of onset; an earlier alarm is a miss",
    "delay": "median steps",
    "warned": "at least {lead} steps before a failure",
    "rescued": "failures that are prevented from the alarm on",
    "rescuable": "those that the backup prevents from the first step on",
    "spoiled": "successes that turn into failures",
    "intrusion": "the share of steps that are replaced or cut off",
    "difference": "monitor less other, on the same episodes",
    "p_holm": "adjusted for the number of tests",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How monitors did under faults. Prints as a table.

    Attributes:
        rows: One per monitor, calibration, condition and episode, as from `judge_episodes`.
        within: The steps after onset in which an alarm counts as catching the fault.
        lead: The steps before a failure by which an alarm counts as a warning.
        seed: Repeats the evaluation.
        p_values: Each ``step`` at which the ``p_value`` of a ``row``, counted from 0, fell to a new low.
        least_levels: For each monitor that gives p-values, the lowest level that its calibrations reach.
    """

    rows: "pd.DataFrame"
    within: int = 25
    lead: int = 5
    seed: int | None = None
    p_values: "pd.DataFrame | None" = None
    least_levels: dict[str, float] | None = None

    @functools.cached_property
    def overall(self) -> "pd.DataFrame":
        """For each monitor, its row of `summarise` over all conditions."""
        table = summarise(self.rows, "monitor")
        table.insert(1, "fault", OVERALL)
        return table

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """For each monitor, a row of `summarise` per condition and then one whose fault is "overall"."""
        import pandas as pd

        table = pd.concat([summarise(self.rows), self.overall], ignore_index=True)
        return table.iloc[pd.factorize(table["monitor"])[0].argsort(kind="stable")].reset_index(drop=True)

    @property
    def main_measures(self) -> list[str]:
        """What `compare` tests and `plot` shows by default: one measure of monitors, and one of actions."""
        known = [name for name in measures_in(self.rows) if self.rows[name].notna().any()]
        order = "caught", *["rescued"] * ("rescuable" in known), "warned", "false_alarm"
        return [name for name in order if name in known][:1] + ["failure_rate"] * ("failure_rate" in known)

    def at_level(self, level: float) -> Self:
        """The evaluation of each monitor's ``at_level(level)``, from the p-values, with nothing run again.

        It leaves out the monitors that have no p-values, with a warning those that have too few ranked
        episodes, and the measures that need more than the alarm's step: ``right_sensor``, and those of a
        backup or a safety action.
        """
        if (found := self._at_level(level)) is None:
            raise self._unreachable()
        self._warn_of_gaps([level])
        return found

    def _at_level(self, level: float) -> Self | None:
        import pandas as pd

        if check_level("level", level) > HIGHEST_LEVEL:
            raise ValueError(f"P-values are kept up to a level of {HIGHEST_LEVEL}, got {level!r}.")
        reach = level * _ROUNDING
        able = {name: least for name, least in (self.least_levels or {}).items() if least <= reach}
        if self.p_values is None or not able:
            return None
        first, alarms = np.full(len(self.rows), np.nan), self.p_values[self.p_values["p_value"] <= reach]
        np.fmin.at(first, alarms["row"].to_numpy(), alarms["step"].to_numpy(float))
        rows = self.rows.drop(columns=[*OPTIONAL_MEASURES], errors="ignore")
        unknown = pd.array(first * np.nan, "Int64")
        rows = rows.assign(alarm_step=pd.array(first, "Int64"), cause=None, sensor=unknown)
        rows = measured(rows[rows["monitor"].isin(able)].reset_index(drop=True), self.within, self.lead)
        return type(self)(rows.assign(right_sensor=np.nan), self.within, self.lead, self.seed)

    def _unreachable(self) -> ValueError:
        if not self.least_levels:
            return ValueError("Other levels need the p-values of evaluate(), and this evaluation has none.")
        return ValueError(
            f"No monitor has enough ranked episodes for a level below {min(self.least_levels.values()):.3g}. "
            "Calibrate on more episodes, or use a higher level."
        )

    def _warn_of_gaps(self, levels: list[float]) -> None:
        gaps = [
            f"{name!r} at {', '.join(missed)} (its lowest level is {least:.3g})"
            for name, least in (self.least_levels or {}).items()
            if (missed := [f"{level:g}" for level in levels if least > level * _ROUNDING])
        ]
        if gaps:
            warnings.warn(
                f"Left out {'; '.join(gaps)}. Calibrate on more episodes, or use a higher level.",
                stacklevel=3,
            )

    def sweep(self, alphas: float | Iterable[float] = LEVELS) -> "pd.DataFrame":
        """The `overall` rows of `at_level` for each of ``alphas``, which a column ``alpha`` tells apart.

        Of the default levels, each monitor has those that it can reach.
        """
        if (table := self._sweep(levels := listed(alphas))) is None:
            raise self._unreachable()
        if alphas is not LEVELS:
            self._warn_of_gaps(levels)
        return table

    def _sweep(self, levels: list[float]) -> "pd.DataFrame | None":
        import pandas as pd

        found = {alpha: self._at_level(alpha) for alpha in levels}
        parts = [own.overall.assign(alpha=alpha) for alpha, own in found.items() if own is not None]
        if not parts:
            return None
        table = pd.concat(parts, ignore_index=True)
        table.insert(1, "alpha", table.pop("alpha"))
        places = table["monitor"].map({name: place for place, name in enumerate(self.least_levels or ())})
        return table.iloc[np.lexsort((table["alpha"], places))].reset_index(drop=True)

    def compare(
        self,
        measures: str | Sequence[str] | None = None,
        *,
        reference: str | None = None,
        all_pairs: bool = False,
        by: str | Sequence[str] = (),
        confidence: float = 0.95,
    ) -> "pd.DataFrame":
        """Paired tests of the first monitor against each other one: see `safeimitate.assurance.compare`."""
        chosen = self.main_measures if measures is None else measures
        return compare(
            self.rows, chosen, reference=reference, all_pairs=all_pairs, by=by, confidence=confidence
        )

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        measure: str | None = None,
        alphas: Iterable[float] = LEVELS,
        figure: "Figure | SubFigure | None" = None,
        dpi: float = 110,
        force: bool = False,
    ) -> "Figure | SubFigure":
        """A matplotlib figure of the monitors side by side: overall, by condition, and against α and time.

        Args:
            path: Where to save the figure, as ``.png``, ``.svg`` or ``.pdf``.
            measure: The share to show beside the false alarms. By default the first of `main_measures`.
            alphas: The levels of the `sweep`.
            figure: An empty figure, or part of one, to draw in.
            dpi: The saved picture's resolution.
            force: Replace a monitor or episodes at ``path``.
        """
        from safeimitate.assurance.evaluation._plot import draw

        if path is not None and (suffix := Path(path).suffix.lower()) not in _PICTURES:
            raise ValueError(f"A plot is saved as {', '.join(_PICTURES)}, got {os.fspath(path)!r}.")
        levels = listed(alphas)
        sweep = self._sweep(levels) if self.least_levels else None
        figure = draw(self, measure, sweep, figure)
        if alphas is not LEVELS:
            self._warn_of_gaps(levels)
        if path is not None:
            figure.figure.savefig(picture := io.BytesIO(), format=suffix[1:], dpi=dpi)
            _write(path, picture.getvalue(), force)
        return figure

    def _blocks(self, tables: Sequence[Any], measures: Sequence[str] | None) -> list[tuple[Any, str]]:
        """The cells of each table to show, and what its columns mean."""
        import pandas as pd

        if not all(isinstance(table, pd.DataFrame) for table in tables):
            raise ValueError(
                "Give tables such as result.overall or result.sweep(). To write a file, use save()."
            )
        measures = None if measures is None else listed(measures)
        if unknown := set(measures or ()) - set(measures_in(self.rows)):
            raise ValueError(f"The measures are {', '.join(measures_in(self.rows))}; got {unknown.pop()!r}.")
        if not tables:
            tables = [self.table] if len(self.overall) == 1 else [self.overall, self.compare()]
        return [(own, self._legend(own)) for table in tables for own in _tables.blocks(table, measures)]

    def _legend(self, columns: _tables.Columns) -> str:
        meanings = [
            f"{_tables.head(name)}: {own.format(**vars(self))}"
            for name, own in _MEANINGS.items()
            if name in columns
        ]
        repeats = self.rows["calibration"].nunique() if "calibration" in self.rows else 1
        meanings += ["Worst: under the worst calibration"] * any(name.endswith("_worst") for name in columns)
        over = f" over episodes and {repeats} calibrations" * (repeats > 1)
        return ". ".join([*meanings, f"95% intervals{over}."])

    def to_text(self, *tables: "pd.DataFrame", measures: Sequence[str] | None = None) -> str:
        """Tables as aligned text. The arguments are those of `to_markdown`."""
        return "\n\n".join(
            f"{_tables.plain(own)}\n{legend}" for own, legend in self._blocks(tables, measures)
        )

    def to_markdown(self, *tables: "pd.DataFrame", measures: Sequence[str] | None = None) -> str:
        """Tables in Markdown, each with a legend.

        Args:
            tables: `table`, `overall`, a `sweep`, a `compare`, or some rows of one. By default `overall` and
                the paired tests; for a single monitor, `table`.
            measures: Show only these.
        """
        found = self._blocks(tables, measures)
        return "\n".join(f"{_tables.markdown(own)}\n\n{_tables.markdown_text(text)}\n" for own, text in found)

    def to_latex(self, *tables: "pd.DataFrame", measures: Sequence[str] | None = None) -> str:
        """Tables as LaTeX floats, for booktabs and graphicx. The arguments are those of `to_markdown`."""
        floats = (_tables.latex(own, legend) for own, legend in self._blocks(tables, measures))
        return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n\n".join(floats) + "\n"

    def __repr__(self) -> str:
        return self.to_text(self.table)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        rows: bool = False,
        tables: Sequence["pd.DataFrame"] = (),
        alphas: Iterable[float] = LEVELS,
        force: bool = False,
    ) -> None:
        """Write the `table` as ``.csv`` or ``.json``, tables as ``.md`` or ``.tex``, or the `plot`.

        The file is written atomically, and over a monitor or a log only with ``force``.

        Args:
            path: Its suffix picks the format.
            rows: A CSV file then holds the per-episode rows instead. A JSON file holds both, and can be
                opened by `load`.
            tables: For Markdown and LaTeX, as for `to_markdown`.
            alphas: For a picture, as for `plot`.
            force: Replace a monitor or episodes at ``path``.
        """
        if (suffix := self.check_suffix(path)) in _PICTURES:
            self.plot(path, alphas=alphas, force=force)
            return
        formats = {
            ".csv": lambda: _saving.to_csv(self.rows if rows else self.table),
            ".json": lambda: _saving.to_json(self, rows),
            ".md": lambda: self.to_markdown(*tables),
            ".tex": lambda: self.to_latex(*tables),
        }
        _write(path, formats[suffix]().encode(), force)

    @staticmethod
    def check_suffix(path: str | os.PathLike[str]) -> str:
        """The suffix of ``path``. It refuses one that `save` does not know, so call it before a long run."""
        if (suffix := Path(path).suffix.lower()) not in (".csv", ".json", ".md", ".tex", *_PICTURES):
            raise ValueError(
                "An evaluation is saved as .csv or .json, its tables as .md or .tex, and its plot as "
                f"{', '.join(_PICTURES)}; got {os.fspath(path)!r}."
            )
        return suffix

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a JSON file that was saved with ``rows=True``."""
        return cls(**_saving.from_json(path))


def _write(path: str | os.PathLike[str], contents: bytes, force: bool) -> None:
    check_replaceable(path, force=force or _saving.is_own_csv(path))
    with atomic_write(path) as file:
        file.write(contents)
