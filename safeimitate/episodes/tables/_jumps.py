"""Resets, as they show in the observations, and flags that disagree with them."""

import itertools
import warnings
from typing import Any

import numpy as np

from .._tree import arrays_in

_SAMPLE, _WATCHED, _BLOCK = 256, 8, 2**12  # rows, sensors, rows
_SUDDEN = 4  # times the moves around it
_FEWEST = 3  # rows that must agree before they count as evidence
_SHORT = 10  # steps
_SHIFTED = {-1: "are one row late", 1: "are one row early"}


def jumps(observations: Any, faint: bool = False) -> np.ndarray | None:
    """For each row, whether smooth sensors then leap, as at a reset. None if no sensor is smooth.

    A bump or a fault can look the same, so one jump proves nothing. Only their pattern is used. With
    ``faint``, any unusual move counts, which is enough where a flag is set too.
    """
    parts = [array.reshape(len(array), -1) for array in arrays_in(observations) if array.ndim <= 2]
    if not parts or len(parts[0]) < 4 * _FEWEST:
        return None
    values = parts[0] if len(parts) == 1 else np.hstack(parts)
    last = len(values) - 1
    sample = (np.arange(_SAMPLE) * 0.618034 % 1 * last).astype(int)  # in step with no episode length
    with np.errstate(all="ignore"):
        now = values[sample].astype(float)
        usual, spread = np.sort(np.abs(values[sample + 1] - now), axis=0)[_SAMPLE * 3 // 4], now.std(axis=0)
        roughness = np.where(usual > 0, usual / spread, np.inf)
        watched = np.argsort(roughness)[: min(_WATCHED, np.count_nonzero(roughness < 0.5))]
        if not len(watched):
            return None
        sudden, jumped = _SUDDEN / (1 + faint), np.zeros(last + 1, bool)
        least = np.maximum(sudden * usual, 0 if faint else spread / 2)[watched]
        kind = np.result_type(values, np.float32)
        for start in range(0, last, _BLOCK):
            moves = np.abs(np.diff(values[start : start + _BLOCK + 1].T[watched].astype(kind, copy=False)))
            jumped[start : start + moves.shape[1]] = (moves > least[:, None]).any(axis=0)
        around = (np.flatnonzero(jumped)[:, None] + np.arange(-2, 4)).clip(0, last)
        moves = np.abs(np.diff(values[around[..., None], watched].astype(float), axis=1))
        leaps = moves[:, 2] > np.maximum(least, sudden * moves[:, [0, 1, 3, 4]].max(axis=1))
    jumped[jumped] = leaps.sum(axis=1) >= 1 + (len(watched) > 4 and not faint)
    return jumped


def true_ends(flags: dict[str, np.ndarray], observations: Any, jumped: np.ndarray) -> np.ndarray:
    """The rows after which the system was reset. ``flags`` that are out of step are moved in place."""
    none = np.zeros_like(jumped)
    timeout = flags.get("truncated", none)
    terminal = (flags.get("terminated", none) | flags.get("done", none)) & ~timeout
    terminal = _resets(terminal, timeout, observations, jumped)
    resets, confirmed = np.count_nonzero(terminal & jumped), np.count_nonzero(timeout & jumped)
    if _is_regular(timeout) and resets >= _FEWEST and confirmed < np.count_nonzero(timeout) / 4:
        timeout = flags["truncated"] = jumped & ~terminal
        _warn("miss the time limit")
    marked = terminal | timeout
    if np.count_nonzero(jumped & ~marked) < _FEWEST:
        return marked
    readings: dict[Any, tuple[np.ndarray, np.ndarray]] = {
        (first, second): (np.roll(terminal, first), np.roll(timeout, second))
        for first, second in itertools.product((0, -1, 1), repeat=2)
    }
    readings[None, None] = terminal, _time_limit(terminal, timeout, jumped)
    shifts = min(readings, key=lambda key: _disagreements(np.logical_or(*readings[key]), jumped))
    ends = np.logical_or(*readings[shifts])
    if not _explains_better(ends, marked, jumped):
        check_resets_marked(marked, jumped, "terminals and timeouts")
        return marked
    flags |= {role: np.roll(values, shifts[0] or 0) for role, values in flags.items()}
    flags["truncated"] = readings[shifts][1]
    _warn(_SHIFTED.get(shifts[0] or shifts[1], "miss the time limit"))
    return ends


def check_resets_marked(ends: np.ndarray, jumped: np.ndarray, flags: str) -> None:
    """Refuse ``ends`` that the state runs smoothly through, while it jumps as often elsewhere."""
    marked, stray = np.count_nonzero(ends[:-1]), np.flatnonzero(jumped & ~ends)
    if np.count_nonzero(jumped & ends) < marked / 4 and len(stray) >= max(_FEWEST, marked / 2):
        raise ValueError(
            f"The {flags} are out of step with the resets: the state jumps after rows {stray[:3].tolist()} "
            "and others, and not where they are set. Correct them, or add episode_ends or an episode column."
        )


def check_boundaries(ends: np.ndarray, flags: dict[str, np.ndarray], jumped: np.ndarray) -> None:
    """Refuse stated boundaries that lie beside the resets, or that pass over flagged ones."""
    for shift, how in _SHIFTED.items():
        if _explains_better(np.roll(ends, shift), ends, jumped):
            raise ValueError(
                f"The episode boundaries {how}: the state jumps beside them, and not at them. Move them, or "
                "remove the row between each boundary and its jump."
            )
    for role, values in flags.items():
        inner = values & ~np.roll(values, -1) & ~ends
        if np.count_nonzero(inner & jumped) > max(1, np.count_nonzero(inner) / 2):
            raise ValueError(
                f"Row {np.argmax(inner & jumped)} is flagged {role} and the state then jumps, but its "
                "episode goes on. Give each episode its own number, or remove the numbers."
            )


def _warn(how: str) -> None:
    warnings.warn(f"The terminals and timeouts {how}, so episodes end where the state jumps.", stacklevel=2)


def _is_regular(timeout: np.ndarray) -> bool:
    """Whether time-outs keep one period. A reset between two would have started the time limit anew."""
    periods = np.diff(np.flatnonzero(timeout), prepend=-1)
    return len(periods) >= _FEWEST and not np.ptp(periods)


def _resets(terminal: np.ndarray, timeout: np.ndarray, observations: Any, jumped: np.ndarray) -> np.ndarray:
    """The terminal flags that end an episode. In D4RL's mazes they only say that the goal is near."""
    count, repeated = np.count_nonzero(terminal), terminal & np.roll(terminal, -1) & ~jumped
    unmoved = _is_regular(timeout) and np.count_nonzero(jumped) >= np.count_nonzero(timeout) / 2
    if unmoved and np.count_nonzero(terminal & jumped) < count / 4:
        return terminal & jumped
    last = terminal & ~repeated
    # Episodes of one step are at home among short ones only.
    short = len(terminal) - count < _SHORT * np.count_nonzero(last | timeout) and not (last & jumped).any()
    if short or np.count_nonzero(repeated) < max(_FEWEST, count / 4):
        return terminal
    if (faint := jumps(observations, faint=True)) is None:
        faint = jumped
    return last & (faint | jumped) if timeout.any() or (last & jumped).any() else last


def _time_limit(terminal: np.ndarray, timeout: np.ndarray, jumped: np.ndarray) -> np.ndarray:
    """The time-outs under the limit that the jumps suggest, unless ``timeout`` is credible as it is."""
    edges = np.flatnonzero(terminal | jumped)
    limit = np.bincount(np.diff(edges, prepend=-1)[~terminal[edges]]).argmax()
    spans = np.diff(np.flatnonzero(terminal[:-1]), prepend=-1, append=len(terminal) - 1)
    # One jump in every episode, always at the same step, is part of the task.
    scripted = limit < spans.min() and spans.max() <= 2 * limit
    if scripted or np.count_nonzero(timeout & jumped) > np.count_nonzero(timeout) / 2:
        return timeout
    steps = np.arange(1, len(terminal) + 1) - np.repeat(np.cumsum(spans) - spans, spans)
    return steps % limit == 0


def _disagreements(ends: np.ndarray, jumped: np.ndarray) -> int:
    return int(np.count_nonzero(ends[:-1] != jumped[:-1]))


def _explains_better(ends: np.ndarray, marked: np.ndarray, jumped: np.ndarray) -> bool:
    new, old = _disagreements(ends, jumped), _disagreements(marked, jumped)
    return bool(new <= old / 2 and np.count_nonzero(ends & jumped & ~marked) >= _FEWEST)
