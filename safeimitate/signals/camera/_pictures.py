"""The camera signal's kernels: how a coarse picture differs from another.

A picture is (3, height, width), from 0 for black to about 1, and lies flat in an array. Its fine detail
and its blank share follow it.
"""

from typing import Any

import numpy as np

from safeimitate._compile import inlined

BLACK = 0.02  # added to every level, so that ratios of dark cells are not all noise
HUGE = 1e6  # levels are cut to this, so that their squares fit in single precision
DARK, BRIGHT, TINTED, BLURRED, NOISY, MOVED, BLANK, COVERED, OBJECT, UNFAMILIAR = range(10)
_FLAT = 0.04  # the contrast below which a cell shows no texture
_STILLEST = 0.25  # of the textured cells; no arm or object moves over more than the rest
FADING = 0.8  # of motion, per frame: after a codec, a slow camera's repeats are no longer exact
_HOLDING = 5.0  # the factor by which a change must exceed the next one
_GRAIN = 1e-3  # added to the fine detail, which a rendered picture may lack


@inlined
def _detail(picture: np.ndarray, cells: int) -> float:
    return picture[3 * cells]


@inlined
def _blank(picture: np.ndarray, cells: int) -> float:
    return picture[3 * cells + 1]


@inlined
def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Of values from 0 to 8, by bisection: it needs no sorting, and so no memory."""
    wanted, low, step = np.float32(0), np.float32(0), np.float32(4)
    for i in range(len(values)):
        wanted += np.float32(share) * weights[i]
    for _ in range(13):
        below, limit = np.float32(0), low + step
        for i in range(len(values)):
            below += weights[i] if values[i] < limit else np.float32(0)
        low, step = limit if below < wanted else low, step / 2
    return low  # type: ignore[return-value]


@inlined
def _contrast(picture: np.ndarray, at: int, right: int, down: int) -> float:
    """Between a cell and its neighbours."""
    return (abs(picture[at] - picture[at + right]) + abs(picture[at] - picture[at + down])) / 2


@inlined
def compare(now: np.ndarray, then: np.ndarray, size: tuple, work: np.ndarray, out: np.ndarray) -> tuple:
    """Write the changes from `DARK` to `BLANK`, and the part of `COVERED` that is lost contrast.

    Leaves ``now`` in the light of ``then`` in ``work[0]``.
    Returns the gain in light, and how far the picture's fine structure can still be trusted.
    """
    height, width = size
    cells, light = height * width, 0.0
    relit, values, weights = work[0], work[1, :cells], work[2, :cells]
    least, most = np.inf, 0.0
    for c in range(3):  # the median ratio, which an object or a cover over less than half leaves alone
        for p in range(cells):
            weights[p] = abs(then[c * cells + p]) + BLACK
            values[p] = (max(now[c * cells + p], 0) + BLACK) / weights[p]
        gain = max(_quantile(values, weights, 0.5), 0.01)
        light, least, most = light + gain / 3, min(least, gain), max(most, gain)
        for p in range(c * cells, (c + 1) * cells):
            relit[p] = (now[p] + BLACK) / gain - BLACK

    contrast, before = _FLAT * cells / 8, _FLAT * cells / 8
    for y in range(height):
        for x in range(width):
            p, right, down = y * width + x, 1 if x + 1 < width else -1, width if y + 1 < height else -width
            own = other = change = 0.0
            for at in range(p, 3 * cells, cells):
                own += _contrast(relit, at, right, down) / 3
                other += _contrast(then, at, right, down) / 3
                change += abs(relit[at] - then[at]) / 3
            contrast, before = contrast + own, before + other
            values[p], weights[p] = change / (other + _FLAT), other / (other + 2 * _FLAT)
    kept = min(contrast / before, 1.0)
    trust = (kept * min(light, 1.0)) ** 2
    detail = np.log((_detail(now, cells) / light + _GRAIN) / (_detail(then, cells) + _GRAIN))

    out[DARK], out[BRIGHT], out[TINTED] = -np.log(light), np.log(light), trust * np.log(most / least)
    out[BLURRED], out[NOISY] = -trust * detail, trust * detail
    out[MOVED] = trust * _quantile(values, weights, _STILLEST)
    out[BLANK] = min(light, 1.0) ** 2 * (_blank(now, cells) - _blank(then, cells))
    out[COVERED] = min(light, 1.0) * (1 - kept) ** 2
    return min(light, 1.0), trust


@inlined
def _opponents(picture: np.ndarray, cells: int, out: np.ndarray) -> None:
    """Brightness, red against green, and yellow against blue."""
    for p in range(cells):
        red, green, blue = picture[p], picture[cells + p], picture[2 * cells + p]
        out[p], out[cells + p], out[2 * cells + p] = (
            (red + green + blue) / 3,
            red - green,
            (red + green) / 2 - blue,
        )


@inlined
def appeared(then: np.ndarray, size: tuple, work: np.ndarray, recent: np.ndarray) -> tuple[float, float]:
    """What came into the picture at the frame ``then``, and holds still in ``work[0]``.

    An arm or its load changes a cell for several frames, and brings a colour from the cells around. Returns
    how much of the picture changed in that one frame only, and the most that a cell took on a new colour.
    ``recent`` holds each cell's last change (negative if none), the fading peak of those before, and the
    last distance from the colours around it.
    """
    height, width = size
    cells, total, most = height * width, 0.0, 0.0
    now, before = work[1], work[2]
    _opponents(work[0], cells, now)
    _opponents(then, cells, before)
    for p in range(cells):
        y, x, change, distance = p // width, p % width, 0.0, 0.0
        for first in range(0, 3 * cells, cells):
            low, high, own = np.inf, -np.inf, now[first + p]
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(first + v * width + max(x - 1, 0), first + v * width + min(x + 2, width)):
                    low, high = min(low, before[u]), max(high, before[u])
            distance += max(low - own, own - high, 0.0) ** 2
            change += (own - before[first + p]) ** 2
        change = np.sqrt(change)
        last, earlier = (change, change) if recent[0, p] < 0 else (recent[0, p], recent[1, p])
        total += np.log(max(last / (_HOLDING * change + earlier + BLACK / 2), 1.0))
        most = max(most, recent[2, p] - _HOLDING * change)
        recent[0, p], recent[1, p], recent[2, p] = change, max(last, FADING * earlier), np.sqrt(distance)
    return total / cells, most


@inlined
def nearest(now: np.ndarray, cells: int, examples: np.ndarray, distances: np.ndarray) -> int:
    """Which of the ``examples``, (values, examples), is most like the picture's green, in whatever light."""
    mean, levels = BLACK, examples[3 * cells + 2]
    for p in range(cells, 2 * cells):
        mean += now[p] / cells
    distances[:] = 0
    for p in range(cells, 2 * cells):
        own, row = np.float32(now[p] / max(mean, BLACK)), examples[p]
        for k in range(len(distances)):
            distances[k] += abs(own * levels[k] - row[k])
    best = 0
    for k in range(len(distances)):
        best = k if distances[k] * levels[best] < distances[best] * levels[k] else best
    return best


@inlined
def _gap(picture: np.ndarray, p: int, cells: int, known: tuple, distances: Any) -> float:
    """From a cell's colour to the nearest of the ``known`` reds, greens and blues."""
    reds, greens, blues = known
    for k in range(len(reds)):
        red, green, blue = (
            picture[p] - reds[k],
            picture[cells + p] - greens[k],
            picture[2 * cells + p] - blues[k],
        )
        grey, yellow = (red + green + blue) * np.float32(1 / 3), (red + green) * np.float32(0.5) - blue
        distances[k] = grey * grey + (red - green) * (red - green) + yellow * yellow
    least, bits = np.int32(2**31 - 1), distances.view(np.int32)
    for k in range(len(reds)):  # floats that are not negative sort as their bits do, and those vectorise
        least = min(least, bits[k])
    bits[0] = least
    return np.sqrt(distances[0])


@inlined
def unseen(
    picture: np.ndarray, cells: int, examples: Any, palette: Any, distances: Any
) -> tuple[float, float]:
    """The cells' mean distance from the colours seen there, and their greatest from those seen anywhere."""
    total, most = 0.0, 0.0
    for p in range(cells):
        there = _gap(
            picture, p, cells, (examples[p], examples[cells + p], examples[2 * cells + p]), distances
        )
        if there > most:
            most = max(
                most, min(there, _gap(picture, p, cells, (palette[0], palette[1], palette[2]), distances))
            )
        total += there
    return total / cells, most
