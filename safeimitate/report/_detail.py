"""One alarmed episode in full: its signals, and the demonstration that it came nearest to."""

from typing import NamedTuple

import numpy as np

from safeimitate.episodes import Episode
from safeimitate.monitor import Demonstration, SafetyMonitor, Trace
from safeimitate.report._charts import Chart, across, chart
from safeimitate.report._findings import Finding

_SENSORS_LISTED = 4


class Difference(NamedTuple):
    """A sensor at the alarm, against the nearest demonstration. ``gap`` is in standard deviations."""

    name: str
    value: float
    demonstrated: float
    gap: float


class Detail(NamedTuple):
    """``alarm_at`` is the alarm's horizontal coordinate in the charts."""

    finding: Finding
    alarm_at: int
    statistic: Chart
    signals: list[Chart]
    sensor: Chart
    nearest: Demonstration
    differences: list[Difference]


def detail(monitor: SafetyMonitor, episode: Episode, finding: Finding, trace: Trace | None) -> Detail:
    episode = monitor.in_order(episode)
    trace, layout = trace or monitor.score(episode), monitor.layout
    step, units = trace.first_alarm or 0, layout.units
    nearest = monitor.nearest_demonstration(episode.observation(step))
    demonstrated = nearest.observations[nearest.step]
    with np.errstate(over="ignore"):
        gaps = np.abs(nearest.observation - demonstrated) / units.scale
    gaps[np.isnan(gaps)] = np.inf
    blamed = layout.owners == trace.sensor
    columns = np.lexsort((-gaps, ~blamed))[:_SENSORS_LISTED]

    # The demonstration is shifted in time, so that its nearest step falls on the alarm.
    shown, shifted = columns[0], np.arange(len(episode)) - step + nearest.step
    inside = (shifted >= 0) & (shifted < len(nearest.observations))
    beside = np.full(len(episode), np.nan)
    beside[inside] = nearest.observations[shifted[inside], shown]
    readings = layout.sensors.encode(episode.observations)[: len(episode), units.columns[shown]]
    return Detail(
        finding,
        int(across(step, len(episode))),
        chart("statistic", trace.statistic, threshold=trace.threshold),
        [chart(name, values) for name, values in trace.signals.items()],
        chart(nearest.names[shown], readings, beside),
        nearest,
        [Difference(nearest.names[j], nearest.observation[j], demonstrated[j], gaps[j]) for j in columns],
    )
