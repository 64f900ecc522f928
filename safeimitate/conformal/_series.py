"""One conformal rank over two scores in series, by Tukey's statistically equivalent blocks.

Calibration rows are peeled off one at a time, each the highest left on the score whose turn it is. The turns
are fixed beforehand, so a new row is equally likely to fall in each of the n + 1 blocks. The two stages thus
share one level exactly, where a union bound would pay twice for the rows that fail both.
"""

import numpy as np


class SeriesRanks:
    """The p-values of (gate, classifier) score pairs against calibration pairs of shape (n, 2)."""

    def __init__(self, scores: np.ndarray, gate_share: float) -> None:
        self.size, scores = len(scores), np.fmin(scores, np.inf)  # NaN counts as infinity
        gate_turns = np.ceil(gate_share * np.arange(self.size + 1) - 1e-9)
        stages = np.where(np.diff(gate_turns) > 0, 0, 1)
        queues = [iter(np.argsort(-column, kind="stable").tolist()) for column in scores.T]
        peeled, edges = set(), np.empty(self.size)
        for block, stage in enumerate(stages):
            row = next(row for row in queues[stage] if row not in peeled)
            peeled.add(row)
            edges[block] = scores[row, stage]
        self._edges = [edges[stages == stage][::-1] for stage in (0, 1)]
        self._blocks = [np.append(np.flatnonzero(stages == stage), self.size) + 1 for stage in (0, 1)]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """The first block, from 1 to n + 1, whose edge each pair exceeds. Over n + 1, it is a p-value."""
        stages = zip(self._edges, self._blocks, np.fmin(scores, np.inf).T, strict=True)
        gate, classifier = (
            blocks[len(edges) - edges.searchsorted(column)] for edges, blocks, column in stages
        )
        return np.minimum(gate, classifier)

    def limits(self, rank: int) -> list[float]:
        """The two scores up to which a pair's rank exceeds ``rank``; infinite before a stage's turn."""
        stages = zip(self._edges, self._blocks, strict=True)
        return [edges[::-1][blocks[:-1] <= rank].min(initial=np.inf) for edges, blocks in stages]
