"""Small line charts as SVG coordinates. A matplotlib figure per episode would swell the page."""

from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 1000, 100
_BUCKETS = 125
_MARGIN = 6


class Chart(NamedTuple):
    """Coordinates in a box of `WIDTH` by `HEIGHT`; ``line``, ``other`` and ``broken`` are SVG paths."""

    name: str
    line: str
    other: str
    broken: str
    threshold: int | None
    low: float
    high: float


def _thinned(values: np.ndarray) -> np.ndarray:
    """The steps to draw: each bucket's lowest and highest, so that no spike is lost, and one of its gaps."""
    if len(values) <= 2 * _BUCKETS:
        return np.arange(len(values))
    size = -(-len(values) // _BUCKETS)
    rows = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    gaps = ~np.isfinite(rows)
    lowest, highest = np.where(gaps, np.inf, rows).argmin(1), np.where(gaps, -np.inf, rows).argmax(1)
    picks = lowest, highest, np.where(gaps.any(1), gaps.argmax(1), lowest)
    return np.unique(np.minimum(np.array(picks) + size * np.arange(len(rows)), len(values) - 1))


def across(step: np.ndarray | int, steps: int) -> np.ndarray:
    """The horizontal coordinate of a step."""
    return np.rint(np.asarray(step) * WIDTH / steps).astype(int)


def chart(
    name: str, values: np.ndarray, other: np.ndarray | None = None, threshold: float | None = None
) -> Chart:
    """``values`` over their steps, beside ``other``. With a ``threshold``, far values are compressed."""
    extra = np.zeros(0) if other is None else other
    everything = np.concatenate([values, extra, [] if threshold is None else [threshold]])
    finite = everything[np.isfinite(everything)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)

    def down(series: np.ndarray | float) -> np.ndarray:
        scaled = (lambda x: np.divide(x, 2)) if threshold is None else np.arcsinh  # halved against overflow
        span = scaled(high) - scaled(low)
        share = (scaled(series) - scaled(low)) / span if span else np.full(np.shape(series), 0.5)
        return np.rint(HEIGHT - _MARGIN - share * (HEIGHT - 2 * _MARGIN)).astype(int)

    def path(series: np.ndarray) -> str:
        steps = _thinned(series)
        sound = np.isfinite(series[steps])
        begins = ~np.append(False, sound[:-1])[sound]
        points = zip(across(steps[sound], len(values)), down(series[steps[sound]]), begins, strict=True)
        # "h0" makes a lone point visible as a dot.
        return "".join(f"M{x} {y}h0L{x} {y}" if begin else f" {x} {y}" for x, y, begin in points)

    steps = _thinned(values)
    beyond = steps[~np.isfinite(values[steps]) & ~(values[steps] < 0)]
    return Chart(
        name,
        path(values),
        "" if other is None else path(other),
        "".join(f"M{x} 0v14" for x in across(beyond, len(values))),
        int(down(threshold)) if threshold is not None and np.isfinite(threshold) else None,
        low,
        high,
    )
