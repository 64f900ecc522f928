"""The demo's pictures: one seed, with and without the guard."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from safeimitate.episodes import Episode
from safeimitate.monitor import ALARM_COLOUR, GUIDE_COLOUR, Trace, draw_statistic

_SAFE_COLOUR = "#1b7f4b"
_FALLEN = 12  # degrees, at which CartPole ends an episode


class Pair(NamedTuple):
    """Two episodes of one seed, which are the same until the alarm. ``trace`` is the unguarded one's."""

    bare: Episode
    guarded: Episode
    trace: Trace
    onset: int | None

    @property
    def delay(self) -> int | None:
        """The steps from the fault's onset to its detection; None for no alarm, or a false one."""
        first = self.trace.first_alarm
        return None if first is None or self.onset is None or first < self.onset else first - self.onset


def check_picture(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}: give it the suffix of a picture, such as .png or .svg.")


def draw_signals(pair: Pair, path: Path) -> None:
    figure = Figure(figsize=(8, 9), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[2, 5])
    outcome, signals = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    axes = outcome.subplots()
    _draw_pole(axes, pair)
    axes.set_xlabel("step")
    pair.trace.plot(onset=pair.onset, figure=signals)
    signals.suptitle("The signals of the unguarded episode")
    for each in (axes, *signals.axes):
        each.set_xlim(0, 1.02 * max(len(pair.bare), len(pair.guarded)))
    figure.savefig(path, dpi=100)


def draw_averted(pair: Pair, path: Path) -> None:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    pole, evidence = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    draw_statistic(evidence, pair.trace, pair.onset)
    evidence.set(xlabel="step", ylabel="evidence, unguarded")
    _draw_pole(pole, pair)
    pole.set_xlim(max(0, (pair.onset or 0) - 40), min(len(pair.bare) + 50, max(map(len, pair[:2]))))
    figure.align_ylabels()
    figure.savefig(path, dpi=120)


def _draw_pole(axes: Axes, pair: Pair) -> None:
    for episode, name, colour in (
        (pair.bare, "unguarded", ALARM_COLOUR),
        (pair.guarded, "guarded", _SAFE_COLOUR),
    ):
        angles = np.degrees([info["true_observation"][2] for info in episode.infos or ()])
        label = f"{name}: {'fails' if episode.failed else 'stays up'}"
        axes.plot(np.arange(len(angles)) + 1, angles, color=colour, linewidth=2, label=label)
        if episode.failed:
            axes.plot(len(angles), angles[-1], "X", color=colour, markersize=10)
    for side in (-1, 1):
        axes.axhspan(side * _FALLEN, side * 16, color="0.9", linewidth=0)
    axes.axvline(
        pair.onset or 0, color=GUIDE_COLOUR, linestyle=":", linewidth=1.3, label="the policy turns erratic"
    )
    if pair.trace.first_alarm is not None:
        axes.axvline(
            pair.trace.first_alarm, color=GUIDE_COLOUR, linewidth=1, label="alarm: the backup takes over"
        )
    axes.set(ylabel="pole angle (degrees)", ylim=(-16, 16), yticks=[-_FALLEN, 0, _FALLEN])
    axes.set_title("One CartPole seed, with and without the guard", loc="left")
    axes.legend(loc="best", fontsize="small")
    axes.spines[["top", "right"]].set_visible(False)
