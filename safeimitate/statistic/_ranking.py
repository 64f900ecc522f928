"""From the ranked episodes' scores to thresholds, with a share of α for each kind of evidence."""

from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    """The ranked episodes' scores, (episodes, signals, kinds): all infinite for one that is not finite.

    With a ``stretch``, the first stretches after a reset are ranked apart, in ``starts``. Of those,
    ``start_share`` times as many may exceed the threshold as of the others.
    """

    scores: np.ndarray
    starts: np.ndarray
    start_share: float
    level: float  # the p-value at or below which to alarm
    stretch: int  # steps after which the p-value restarts; 0 for never

    @property
    def exceedances(self) -> int:
        return round(self.level * (len(self.scores) + 1))


def _shared(scores: np.ndarray) -> np.ndarray:
    """(kinds, episodes): for each kind its threshold when 1, 2, 3... episodes may exceed one in all.

    The kinds take turns: each gives up its highest score, then each its second, and so on. Within a round the
    highest go first, and a kind that waits for its turn alarms above the score that went last.
    """
    broken = np.isposinf(scores).any(axis=1)
    rounds = -np.sort(-scores[~broken], axis=0)
    before = np.concatenate([np.full((1, scores.shape[1]), np.inf), rounds[:-1]])
    turns = -np.sort(-rounds, axis=1)
    table = np.minimum(before[:, None], np.maximum(rounds[:, None], turns[:, :, None]))
    table = np.concatenate([np.full((broken.sum(), scores.shape[1]), np.inf), *table])
    return table[: len(scores)].T


def thresholds(ranking: Ranking, shared: bool = True) -> np.ndarray:
    """(strata, kinds, episodes), ascending, so that a height's rank among them is its p-value.

    The first stratum is for the first stretch, if that is ranked apart. Unless α is ``shared``, each kind's
    p-value is its own.
    """
    scores = ranking.scores.max(axis=1)
    tables = [_shared(scores) if shared else -np.sort(-scores, axis=0).T]
    if len(ranking.starts):
        first = _shared(ranking.starts.max(axis=1))
        allowed = np.arange(1, len(scores) + 1) * ranking.start_share
        table = first[:, (allowed + 1e-9).astype(int).clip(1, len(ranking.starts)) - 1]
        # Too few starts allow no exceedance. Their highest is then extrapolated, as for a tail of index 3.
        tables.insert(0, np.where(allowed + 1e-9 < 1, np.maximum(table, 1) / np.cbrt(allowed), table))
    return np.ascontiguousarray(np.array(tables)[..., ::-1])
