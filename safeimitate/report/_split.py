"""Sharing one set of logs between fitting, calibration and a check on episodes that neither has seen."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.conformal import alarm_level, required_size
from safeimitate.episodes import Episode

FEWEST_TO_FIT = 3
ENOUGH_TO_FIT = 10


class Split(NamedTuple):
    """Places in the list of logs, in ascending order. Cross-fitting fits and calibrates on the same."""

    fitted: list[int]
    calibrated: list[int]
    held_out: list[int]


def _sizes(
    n: int, alpha: float, confidence: float | None, folds: int | None, held_out: int | None
) -> list[int]:
    """How many of ``n`` sound episodes calibrate, and how many are held out. The check gives way first."""
    needed = required_size(alpha, confidence)
    if held_out is None:
        wanted = max(-(-needed // folds) * folds, ENOUGH_TO_FIT) if folds else needed + ENOUGH_TO_FIT
        held_out = max(0, min(n // 5, n - wanted))
    left = n - held_out
    if left <= FEWEST_TO_FIT:
        raise ValueError(
            f"A monitor needs at least {FEWEST_TO_FIT + 1} episodes that did not fail, and at least {needed} "
            f"to calibrate alpha={alpha:g}; got {n}, with {held_out} to hold out. Record more, or cut "
            "long ones with stretch=. Episodes with an intervention do not count, nor those whose success "
            "flag is never set, unless failed= says that they are sound."
        )
    if folds:
        return [left, held_out]
    enough = left >= needed and confidence is None
    remedy = "Record more" + ", cross-fit so that every episode does both" * enough
    remedy += ", cut long ones with stretch="
    what = f"episodes to calibrate on, beside {FEWEST_TO_FIT} to fit"
    what += f" and {held_out} held out" if held_out else ""
    alarm_level(left - FEWEST_TO_FIT, alpha, confidence, what=what, remedy=remedy)
    return [max(needed, left // 2), held_out]


def _by_lateness(episodes: Sequence[Episode], indices: list[int]) -> list[int]:
    """By each one's place among its task's, since logs often come task by task."""
    totals, seen, places = Counter(episodes[index].task for index in indices), Counter[str | None](), {}
    for index in indices:
        seen[task := episodes[index].task] += 1
        places[index] = (seen[task] - 0.5) / totals[task]
    return sorted(indices, key=places.__getitem__)


def split(
    episodes: Sequence[Episode],
    alpha: float,
    confidence: float | None,
    folds: int | None,
    held_out: int | None,
    rng: np.random.Generator | None,
    latest: bool = False,
) -> Split:
    """Without ``rng``, the earliest episodes fit and the latest are held out.

    With it and ``latest``, the latest of each task are held out, and the rest are split at random.
    """
    order = range(len(episodes)) if rng is None else rng.permutation(len(episodes)).tolist()
    own = [index for index in order if not episodes[index].intervened]
    sound = [index for index in own if not episodes[index].failed]
    calibrating, held_out = _sizes(len(sound), alpha, confidence, folds, held_out)
    end = len(sound) - held_out
    if latest:
        last = set(_by_lateness(episodes, sorted(sound))[end:])
        sound.sort(key=last.__contains__)
    fitted, calibrated = sound[: end if folds else end - calibrating], sound[end - calibrating : end]
    # Calibration ignores failed episodes, but its guarantee must count their share.
    failed = [index for index in own if episodes[index].failed]
    calibrated += failed[: -(-len(failed) * calibrating // len(sound))]
    rest = {*range(len(episodes))} - {*sound[:end]}
    return Split(sorted(calibrated if folds else fitted), sorted(calibrated), sorted(rest))
