"""A trace as a picture. Nothing here touches pyplot, so it works in threads and without a screen."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

    from safeimitate.monitor.verdicts._trace import Trace

_LINE_COLOUR, ALARM_COLOUR, GUIDE_COLOUR = "#1f5fa8", "#c62828", "#555555"
_LARGEST = 1e30  # matplotlib overflows when it places ticks near the limits of a float
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold dollar signs


def plot_trace(
    trace: "Trace",
    path: str | os.PathLike[str] | None = None,
    *,
    onset: int | None = None,
    title: str | None = None,
    figure: "Figure | SubFigure | None" = None,
    dpi: float = 110,
) -> Any:
    """The statistic against its threshold, above one panel per signal. Steps under alarm are shaded.

    Args:
        trace: From `SafetyMonitor.score`.
        path: Where to save the figure; the suffix picks the format.
        onset: The step at which a fault is known to begin.
        title: By default, the alarm's step, cause and sensor.
        figure: An empty figure, or part of one, to draw in.
        dpi: The saved picture's resolution.
    """
    from matplotlib.figure import Figure

    if onset is not None and not (isinstance(onset, int | np.integer) and onset >= 0):
        raise ValueError(f"onset must be a step, 0 or more, or None; got {onset!r}.")
    if figure is None:
        figure = Figure(figsize=(8, 2.6 + 1.1 * len(trace.signals)), layout="constrained")
    heights = [2] + [1] * len(trace.signals)
    top, *panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    draw_statistic(top, trace, onset)
    top.set_title(_headline(trace) if title is None else title, loc="left", **_PLAIN)
    for axes, (name, values) in zip(panels, trace.signals.items(), strict=True):
        _draw(axes, name, values, trace, onset)
    [top, *panels][-1].set_xlabel("step")
    figure.align_ylabels()
    if path is not None:
        figure.figure.savefig(path, dpi=dpi)
    return figure


def draw_statistic(axes: "Axes", trace: "Trace", onset: int | None = None) -> None:
    """The top panel of `plot_trace`."""
    # Evidence can pass the threshold by orders of magnitude, and would flatten it on a linear axis.
    reach = abs(trace.threshold) if abs(trace.threshold) < _LARGEST else 0.0
    if (np.abs(trace.statistic[np.isfinite(trace.statistic)]) > 10 * max(reach, 1)).any():
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(max(reach, 1))))
    _draw(axes, "statistic", trace.statistic, trace, onset)
    if abs(trace.threshold) < _LARGEST:
        axes.axhline(trace.threshold, color=ALARM_COLOUR, linestyle="--", linewidth=1, label="threshold")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best", fontsize="small", framealpha=0.85)


def _headline(trace: "Trace") -> str:
    if trace.first_alarm is None:
        return f"No alarm in {len(trace)} steps"
    sensor = f" in {trace.sensor_name}" if trace.sensor_name else ""
    return f"Alarm at step {trace.first_alarm}: {trace.cause}{sensor}"


def _draw(axes: "Axes", name: str, values: np.ndarray, trace: "Trace", onset: int | None) -> None:
    steps, shown = np.arange(len(values)), np.abs(values) < _LARGEST
    axes.plot(
        steps,
        np.where(shown, values, np.nan),
        color=_LINE_COLOUR,
        linewidth=1.2,
        marker="." * (len(steps) < 30),
    )
    beyond = steps[~shown & ~(values < 0)]
    if len(beyond):
        at_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(
            beyond, np.ones(len(beyond)), "^", color=ALARM_COLOUR, markersize=5, label="not finite", **at_top
        )
    if trace.first_alarm is not None:
        axes.axvspan(
            trace.first_alarm, len(values), color=ALARM_COLOUR, alpha=0.09, linewidth=0, label="alarm"
        )
    if onset is not None:
        axes.axvline(onset, color=GUIDE_COLOUR, linestyle=":", linewidth=1.3, label="fault begins")
    axes.set_xlim(0, max(len(values), onset or 0))
    axes.set_ylabel(name if len(name) <= 16 else f"{name[:15]}…", **_PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
