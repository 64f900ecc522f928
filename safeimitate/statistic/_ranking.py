"""From the ranked episodes' scores to thresholds, with a share of α for each kind of evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.conformal import allowed_exceedances, required_size

_OTHER_ROUNDING = 1e-3  # another processor's sums in single precision move a height by up to 1e-4 of itself
_GROSS = 2.0  # a height that few nominal episodes reach, and that a sensor's jump passes in its first step


class Ranking(NamedTuple):
    """The ranked episodes' scores, (episodes, signals, kinds): all infinite for one that is not finite.

    Some strata are ranked ``apart``: each task with a guarantee of its own, or the first stretches after a
    reset. Their scores lie end to end, in parts of ``sizes``. In each, its share times as many may
    exceed the threshold as of ``scores``, which are the last stratum.
    """

    scores: np.ndarray
    apart: np.ndarray
    sizes: np.ndarray
    shares: np.ndarray
    strata: np.ndarray  # of each task, and last of an unknown one
    weights: np.ndarray  # the kinds share α in these proportions
    level: float  # the p-value at or below which to alarm
    stretch: int  # steps after which the p-value restarts; 0 for never
    gross: float  # the height above which the first kind, the faults, may take a second place at once

    @classmethod
    def of(cls, scores: np.ndarray, weights: Sequence[int]) -> "Ranking":
        """With one stratum, and no alarm."""
        strata = np.zeros(0, np.int64), np.zeros(0), np.zeros(1, np.int64)
        return cls(scores, scores[:0], *strata, np.array(weights, np.int64), 0.0, 0, _GROSS)

    def with_strata(
        self, apart: Sequence[np.ndarray], strata: Sequence[int], alpha: float, confidence: float | None
    ) -> "Ranking":
        """With these scores ranked apart, each at ``alpha``."""
        n, fewest, sizes = len(self.scores), required_size(alpha, confidence), [*map(len, apart)]
        allowed = [allowed_exceedances(m, alpha, confidence) or (m + 1) / (fewest + 1) for m in sizes]
        shares = np.minimum(np.divide(allowed, self.exceedances), np.add(sizes, 1) / (n + 1))
        return self._replace(
            apart=np.concatenate(apart), sizes=np.array(sizes), shares=shares, strata=np.array(strata)
        )

    @property
    def exceedances(self) -> int:
        return round(self.level * (len(self.scores) + 1))


def _highest_first(scores: np.ndarray) -> np.ndarray:
    """Each column of (episodes, kinds), sorted.

    A score that episodes share, as in a deterministic task, will come again. It is raised a little, or every
    such episode would alarm on a processor that rounds otherwise.
    """
    ranked = -np.sort(-scores, axis=0)
    same = np.pad(ranked[1:] == ranked[:-1], [(1, 1), (0, 0)])[: len(ranked) + 1]
    return -np.sort(-ranked * (1 + _OTHER_ROUNDING * np.sign(ranked) * (same[1:] | same[:-1])), axis=0)


def _shared(scores: np.ndarray, weights: np.ndarray, gross: float) -> np.ndarray:
    """(kinds, episodes): for each kind its threshold when 1, 2, 3... episodes may exceed one in all.

    The kinds take turns: each gives up its highest score, then its second, and so on, at a pace that follows
    its weight. Of those whose turn comes together the highest go first, and a kind that waits for its turn
    alarms above the score that went last.

    The first kind may have a single turn, and one odd episode would then blind it. So its second score goes
    in the first turn too, if it is above ``gross``.
    """
    broken, waits = np.isposinf(scores).any(axis=1), np.lcm.reduce(weights) // weights
    ranked = _highest_first(scores[~broken])
    turns = np.arange(len(ranked))[:, None] * waits
    turns[1:2, 0] *= ranked[1:2, 0] <= gross
    order = np.lexsort((-ranked.ravel(), turns.ravel()))[: len(ranked)]
    turn, last = turns.ravel()[order, None], ranked.ravel()[order, None]
    padded, gone = np.pad(ranked, [(1, 2), (0, 0)], constant_values=(np.inf, -np.inf)), -(-turn // waits)
    before, due = (np.take_along_axis(padded, gone + i, axis=0) for i in range(2))
    table = np.where(turn % waits, before, np.minimum(before, np.maximum(due, last)))
    as_second = np.where(turn, -np.inf, last).clip(max(gross, padded[2, 0]))
    table[:, :1] = np.minimum(table[:, :1], as_second)
    return np.concatenate([np.full((broken.sum(), len(waits)), np.inf), table]).T


def thresholds(ranking: Ranking, shared: bool = True) -> np.ndarray:
    """(strata, kinds, episodes), ascending, so that a height's rank among them is its p-value.

    Unless α is ``shared``, each kind's p-value is its own.
    """
    scores, tables = ranking.scores.max(axis=1), []
    for own, share in zip(np.split(ranking.apart, ranking.sizes.cumsum()), ranking.shares, strict=False):
        allowed = np.arange(1, len(scores) + 1) * share
        table = _shared(own.max(axis=1), ranking.weights, ranking.gross)
        table = table[:, (allowed + 1e-9).astype(int).clip(1, len(own)) - 1]
        # Too few scores allow no exceedance. Their highest is then extrapolated, as for a tail of index 3.
        tables.append(np.where(allowed + 1e-9 < 1, np.maximum(table, 1) / np.cbrt(allowed), table))
    tables.append(_shared(scores, ranking.weights, ranking.gross) if shared else _highest_first(scores).T)
    return np.ascontiguousarray(np.array(tables)[..., ::-1])
