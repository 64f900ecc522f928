"""Logs that are a few long recordings: they are cut in time, and the guarantee is per stretch."""

from collections.abc import Sequence

import numpy as np

from safeimitate.conformal import required_size
from safeimitate.episodes import Episode
from safeimitate.monitor import SafetyMonitor
from safeimitate.report._split import FEWEST_TO_FIT, Split

_TO_FIT, _TO_CALIBRATE = 0.35, 0.45  # of the steps; the rest are held out
_LENGTHS = (10, 20, 30, 50, 100, 200, 300, 500, 1000)
_PLENTY = 3  # times the stretches that alpha needs, so that the signals learn from some


def _sound(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if not (episode.failed or episode.intervened)]


def choose_stretch(
    episodes: Sequence[Episode], alpha: float, confidence: float | None, share: float = 1.0
) -> int | None:
    """The stretch with which to calibrate on this ``share`` of a few long recordings; None for other logs."""
    sound, needed = _sound(episodes), required_size(alpha, confidence)
    steps = share * sum(map(len, sound))
    if len(sound) > FEWEST_TO_FIT or steps < _LENGTHS[0] * (needed + 2 * len(sound)):
        return None
    return max(length for length in _LENGTHS if length <= max(steps / (_PLENTY * (needed + 1)), _LENGTHS[0]))


def stretch_for_logs(episodes: Sequence[Episode], alpha: float, confidence: float | None) -> int | None:
    return choose_stretch(episodes, alpha, confidence, _TO_CALIBRATE)


def _piece(episode: Episode, first: int, end: int) -> Episode:
    if end - first == len(episode):
        return episode
    named = {name: getattr(episode, name) for name in ("sensor_names", "action_names", "failed")}
    source = f"{episode.source or 'a recording'}, steps {first} to {end}"
    return episode.excerpt(first, end).replace(source=source, **named)


def cut(episodes: Sequence[Episode], stretch: int, held_out: int | None) -> tuple[list[Episode], Split]:
    """The pieces, of which the earliest fit and the latest ``held_out`` stretches are held out."""
    total = sum(map(len, _sound(episodes)))
    used = (_TO_FIT + _TO_CALIBRATE) * total if held_out is None else total - held_out * stretch
    if used < 2 * stretch:
        raise ValueError(
            f"The logs have {total} sound steps, too few to fit and calibrate on stretches of {stretch}"
            + f" and hold out {held_out}" * bool(held_out)
            + ". Record more, or shorten the stretch."
        )
    edges, passed = np.array([used * _TO_FIT / (_TO_FIT + _TO_CALIBRATE), used], int), 0
    pieces, parts = list[Episode](), Split([], [], [])
    for episode in episodes:
        if not _sound([episode]):
            parts.held_out.append(len(pieces))
            pieces.append(episode)
            continue
        inner = [edge for edge in (edges - passed).tolist() if stretch <= edge <= len(episode) - stretch]
        for first, end in zip([0, *inner], [*inner, len(episode)], strict=True):
            parts[np.searchsorted(edges, passed + (first + end) / 2)].append(len(pieces))
            pieces.append(_piece(episode, first, end))
        passed += len(episode)
    return pieces, parts


def alarmed_stretches(monitor: SafetyMonitor, pieces: Sequence[Episode], stretch: int) -> tuple[int, int]:
    """Of the whole stretches in the sound ``pieces``: how many would alarm, and how many there are."""
    alarms: list[bool] = []
    for piece in _sound(pieces):
        whole = monitor.score(piece).statistic[: len(piece) // stretch * stretch]
        alarms += (whole.reshape(-1, stretch).max(axis=1) > monitor.threshold).tolist()
    return sum(alarms), len(alarms)
