"""An evaluation as a picture. Nothing here touches pyplot, so it works in threads and without a screen."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from safeimitate.assurance.evaluation._summary import measures_in
from safeimitate.assurance.evaluation._tables import head
from safeimitate.assurance.runs._conditions import OVERALL
from safeimitate.monitor import GUIDE_COLOUR

if TYPE_CHECKING:
    from safeimitate.assurance.evaluation._evaluation import Evaluation

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold dollar signs
_ACTIONS = ("failure_rate", "intrusion")
_LONGEST_NAME = 32
_BAND: dict[str, Any] = {"color": "black", "alpha": 0.1, "linewidth": 0}
_LINE = 0.24  # inches per monitor

Styles = dict[str, dict[str, Any]]


def draw(
    result: "Evaluation", measure: str | None, sweep: pd.DataFrame | None, figure: Figure | SubFigure | None
) -> Figure | SubFigure:
    """A band for the monitors, one for their curves, and one for any safety actions."""
    overall = result.overall
    guarded = overall["failure_rate"].notna() if "failure_rate" in overall else overall["monitor"].isna()
    monitors, styles = overall[~guarded], _styles(overall["monitor"][~guarded])
    shares = [name for name in measures_in(result.rows) if name != "delay" and monitors[name].notna().any()]
    if (measure := measure or next(iter(result.main_measures), None)) not in shares:
        raise ValueError(f"The measures to plot are {', '.join(shares) or 'all unknown'}; got {measure!r}.")
    shown = [name for name in dict.fromkeys([measure, "false_alarm"]) if name in shares]

    curves: list[Callable[[Axes], None]] = []
    if sweep is not None:
        swept = (name for name in shown if name in sweep and sweep[name].notna().any())
        curves += [partial(_against_alpha, sweep, name, styles) for name in swept]
    if "caught" in shares:
        curves.append(partial(_against_time, result, styles))
    bands = [(1.3 + _LINE * len(monitors), partial(_side_by_side, result, monitors, shown, styles))]
    if curves:
        bands.append((max(3.0, 0.8 + 0.19 * len(monitors)), partial(_curves, curves, styles)))
    if guarded.any():
        actions = overall[guarded]
        plain = {name: {"color": "black"} for name in actions["monitor"]}
        bands.append(
            (1.3 + _LINE * len(actions), partial(_side_by_side, result, actions, [*_ACTIONS], plain))
        )
    heights = [height for height, _ in bands]
    if figure is None:
        width = max(10.0, 7.5 + 0.36 * result.rows["fault"].nunique())
        figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(bands), squeeze=False, height_ratios=heights)[:, 0]
    for part, (_, band) in zip(parts, bands, strict=True):
        band(part)
    return figure


def _styles(names: pd.Series) -> Styles:
    """The first monitor is the one that the others are compared with."""
    colours = colormaps["tab10"](range(10)).tolist()
    others = itertools.cycle({"color": c, "linestyle": dash} for dash in ("-", "--", ":") for c in colours)
    first = {"color": "black", "linewidth": 2.2, "zorder": 3}
    return {name: next(others) | {"linewidth": 1.2} if place else first for place, name in enumerate(names)}


def _short(name: object) -> str:
    text = " ".join(str(name).split())
    return (
        text
        if len(text) <= _LONGEST_NAME
        else f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    )


def _finish(axes: Axes, title: str, below: str = "") -> None:
    axes.set_title(title, loc="left", fontsize="medium")
    axes.set_xlabel(below, fontsize="small")
    axes.tick_params(labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)


def _side_by_side(
    result: "Evaluation", lines: pd.DataFrame, measures: list[str], styles: Styles, part: SubFigure
) -> None:
    """Each measure with its interval and its worst calibration, and the first also by condition."""
    table = result.table[result.table["fault"] != OVERALL]
    cells = table.pivot(index="monitor", columns="fault", values=measures[0])
    cells = cells.loc[lines["monitor"], table["fault"].unique()].dropna(axis=1, how="all")
    widths = [2.2, 1.6][: len(measures)] + [max(0.4 * cells.shape[1], 1.2)] * (cells.shape[1] > 1)
    panels = part.subplots(1, len(widths), squeeze=False, sharey=True, width_ratios=widths)[0]
    places, colours = np.arange(len(lines)), [styles[name]["color"] for name in lines["monitor"]]
    for axes, name in zip(panels, measures, strict=False):
        axes.hlines(places, lines[f"{name}_low"], lines[f"{name}_high"], colours, linewidth=1.4)
        axes.scatter(lines[name], places, 22, colours, zorder=3, clip_on=False)
        if repeated := f"{name}_worst" in lines:
            axes.scatter(lines[f"{name}_worst"], places, 60, colours, marker="|", clip_on=False)
        axes.set_xlim(0, None if name in ("false_alarm", "intrusion") else 1)
        axes.grid(axis="x", alpha=0.25)
        _finish(
            axes, head(name), "95 % interval" + "; | worst calibration" * repeated * (name == measures[0])
        )
    if cells.shape[1] > 1:
        _heat(panels[-1], cells)
        _finish(panels[-1], f"{head(measures[0])}, %")
    panels[0].set_yticks(places, map(_short, lines["monitor"]), **_PLAIN)
    panels[0].set_ylim(len(lines) - 0.5, -0.5)


def _heat(axes: Axes, cells: pd.DataFrame) -> None:
    values = cells.to_numpy(float)
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), value in np.ndenumerate(values):
        text, colour = "" if np.isnan(value) else f"{100 * value:.0f}", "white" if value > 0.6 else "black"
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize="x-small")
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(cells.shape[1]), map(_short, cells.columns), **slanted, **_PLAIN)


def _curves(curves: list[Callable[[Axes], None]], styles: Styles, part: SubFigure) -> None:
    panels = part.subplots(1, len(curves), squeeze=False)[0]
    for axes, curve in zip(panels, curves, strict=True):
        curve(axes)
    # A label that begins with an underscore would be left out, so the names are set afterwards.
    keys: list[Any] = [Line2D([], [], label="name", **style) for style in styles.values()]
    if any(axes.collections for axes in panels):
        keys.append(Patch(label="95 % interval of the first", **_BAND))
    legend = panels[-1].legend(
        handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    for text, name in zip(legend.get_texts(), styles, strict=False):
        text.set(text=_short(name), **_PLAIN)


def _against_alpha(sweep: pd.DataFrame, measure: str, styles: Styles, axes: Axes) -> None:
    levels = np.unique(sweep["alpha"])
    for name, own in sweep.groupby("monitor", sort=False):
        axes.plot(own["alpha"], own[measure], marker=".", clip_on=False, **styles[name])
        if name == next(iter(styles)):
            ends = own[f"{measure}_low"], own[f"{measure}_high"]
            axes.fill_between(own["alpha"], *ends, **_BAND)
    if guaranteed := measure == "false_alarm":
        fine = np.geomspace(levels[0], levels[-1])
        axes.plot(fine, fine, color=GUIDE_COLOUR, linestyle=":", zorder=4)
    axes.set(xscale="log", ylim=(0, None if guaranteed else 1))
    axes.set_xticks(levels, [f"{level:g}" for level in levels])
    axes.minorticks_off()
    _finish(axes, head(measure), "α" + " (dotted: the guarantee)" * guaranteed)


def _against_time(result: "Evaluation", styles: Styles, axes: Axes) -> None:
    steps, rows = np.arange(2 * max(result.within, 5) + 1), result.rows[result.rows["caught"].notna()]
    for name, own in rows.groupby("monitor", sort=False):
        delays = (np.sort(fault.to_numpy()) for _, fault in own.groupby("fault")["delay"])
        shares = [each.searchsorted(steps, "right") / len(each) for each in delays]
        axes.step(steps, np.mean(shares, axis=0), where="post", clip_on=False, **styles[name])
    axes.axvline(result.within, color=GUIDE_COLOUR, linestyle=":", linewidth=1)
    axes.set(xlim=(0, steps[-1]), ylim=(0, 1))
    _finish(axes, "Caught so far", "steps since the fault began")
