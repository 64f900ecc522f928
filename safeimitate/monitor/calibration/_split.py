"""Which calibration episodes are ranked, in which strata, and which the signals learn from."""

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.conformal import alarm_level, allowed_exceedances, required_size
from safeimitate.episodes import Episode
from safeimitate.monitor.data._excerpts import Span

_FEWEST_RANKED = 19
FEWEST_TO_ADAPT, MOST_SPARED = 24, 400
FEWEST_SPARED = 8  # enough for the PAC form's records, and for what only the deployed policy can teach
_LONGEST_RUN = 256  # steps


class Split(NamedTuple):
    """``ranked`` is in the order of recording. ``starts`` are first stretches, and ``tasks`` rank apart."""

    spared: list[Span]
    ranked: list[Span]
    starts: list[Span]
    tasks: list[str]


def _efficient(target: int, alpha: float, confidence: float | None) -> int:
    """The fewest episodes that allow as many exceedances as ``target``: the level is then nearest to α."""
    exceedances = allowed_exceedances(target, alpha, confidence)
    least = bisect.bisect_left(
        range(target), exceedances, key=lambda m: allowed_exceedances(m, alpha, confidence)
    )
    return max(least, min(target, _FEWEST_RANKED)) if confidence else least


def ranked_count(n: int, alpha: float, confidence: float | None, eager: bool = False) -> int:
    """How many of ``n`` episodes to rank: about half. If ``eager``, even a few are worth sparing."""
    fewest = max(required_size(alpha, confidence), _FEWEST_RANKED)
    # The PAC form's ranked episodes set no records, so there even one spared episode tells much.
    if n - fewest < (1 if confidence else FEWEST_SPARED if eager else FEWEST_TO_ADAPT):
        return n
    target = max(fewest, n - min(max((n - fewest) // 2, FEWEST_TO_ADAPT), MOST_SPARED))
    if eager and not confidence and n - FEWEST_SPARED > 2 * fewest:
        target = max(target, 2 * fewest + 1)  # with one exceedance, one near miss hides failures and faults
    return _efficient(target, alpha, confidence)


def _spans(
    recorded: Sequence[Episode], alpha: float, confidence: float | None, stretch: int
) -> tuple[list[Span], list[Span]]:
    """What the guarantee is about: those to split, and any first stretches."""
    kept = [index for index, episode in enumerate(recorded) if not episode.failed]
    spans = [
        Span(index, first, first + (stretch or len(recorded[index])))
        for index in kept
        for first in (range(0, len(recorded[index]) - stretch + 1, stretch) if stretch else [0])
    ]
    what = f"stretches of {stretch} steps" if stretch else "calibration episodes"
    what += " that did not fail" * (len(kept) < len(recorded))
    fewest, remedy = required_size(alpha, confidence), "Collect more with si.rollout()"
    if not stretch and len(kept) <= 3 and (length := sum(span.end for span in spans) // (fewest + 3)) >= 10:
        remedy += f". For long recordings, guarantee alpha per stretch with stretch={length} or less"
    alarm_level(len(spans), alpha, confidence, what=what, remedy=remedy)
    starts = [span for span in spans if stretch and not span.first]
    later = [span for span in spans if span.first]
    return later if len(later) >= fewest else spans, starts


def joined(stretches: Sequence[Span]) -> list[Span]:
    """With neighbours joined, since slow signals need more than a short stretch to learn and to settle."""
    runs: list[Span] = []
    for span in sorted(stretches):
        longest = min(_LONGEST_RUN, (span.end - span.first) * (len(stretches) // FEWEST_SPARED))
        if runs and (runs[-1].episode, runs[-1].end) == span[:2] and span.end - runs[-1].first <= longest:
            span = span._replace(first=runs.pop().first)
        runs.append(span)
    return runs


def _quotas(tasks: Counter, total: int, alpha: float, confidence: float | None) -> dict[str | None, int]:
    """How many to rank of each task that gets a guarantee of its own, and under None of all the others."""
    n, fewest = tasks.total(), required_size(alpha, confidence)
    enough = {task: count for task, count in tasks.most_common() if task is not None and count >= fewest}
    # Many tasks with barely enough episodes would leave the signals none to learn from.
    if sum(max(fewest - count * total / n, 0) for count in enough.values()) > max(fewest, n / 10):
        enough = {task: count for task, count in enough.items() if count >= 2 * fewest}
    if len(tasks) < 2 or not enough:
        return {None: total}
    counts: dict[str | None, int] = {**enough, None: n - sum(enough.values())}  # type: ignore[dict-item]
    quotas = {task: -(-count * total // n) for task, count in counts.items()}
    for task, count in counts.items():
        if count >= fewest and total < n:
            quotas[task] = _efficient(max(quotas[task], fewest), alpha, confidence)
    # P-values lie on the grid of all ranked episodes. With a few more, the level on it is nearest to α too.
    short = -(sum(quotas.values()) + 1) % (fewest + 1) * (confidence is None)
    largest = next(iter(enough))
    quotas[largest] += short * (short <= (counts[largest] - quotas[largest]) / 3)
    return quotas


def split(
    recorded: Sequence[Episode],
    alpha: float,
    confidence: float | None,
    stretch: int,
    eager: bool,
    familiar: set[int],
    rng: np.random.Generator,
) -> Split:
    """An episode that starts where a demonstration did, from a ``familiar`` seed, is spared if it can be."""
    spans, starts = _spans(recorded, alpha, confidence, stretch)
    # Neighbouring stretches are alike, so of those the early ones teach and the late ones are ranked.
    if not stretch:
        spans = [spans[i] for i in rng.permutation(len(spans))]
    spans.sort(key=lambda span: recorded[span.episode].seed not in familiar)
    tasks = [None if stretch else recorded[span.episode].task for span in spans]
    quotas = _quotas(Counter(tasks), ranked_count(len(spans), alpha, confidence, eager), alpha, confidence)
    ranked: set[Span] = set()
    for group, quota in quotas.items():
        own = [u for u, task in zip(spans, tasks, strict=True) if (task if task in quotas else None) == group]
        ranked.update(own[len(own) - quota :])
    spared = [span for span in spans if span not in ranked]
    apart = [task for task in quotas if task is not None]
    return Split(spared, sorted(ranked), sorted({*starts} - {*spared}), apart)
