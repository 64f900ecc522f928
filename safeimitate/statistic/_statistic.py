"""Channels, their scales and their ranking, as one object."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from safeimitate._pinned import Stage
from safeimitate.detectors import aligned
from safeimitate.statistic._channels import STEEPEST, Channels, steepen
from safeimitate.statistic._ranking import Ranking, thresholds
from safeimitate.statistic._scales import Scales
from safeimitate.statistic._step import Memory, Rule, Verdicts, decide, shown
from safeimitate.storage import TINY, Arrays, expect, flatten, rebuild, require

# An episode that equals a ranked one must tie with it, however the kernel rounds.
_ROUNDING = 1e-9


def _lined_up(array: np.ndarray) -> np.ndarray:
    """A copy whose rows begin on cache lines, from which the processor reads faster. They may get longer."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % 8 * (array.ndim > 1))]
    return aligned(np.pad(array, padding), array.dtype.type)


def _run_starts(channels: Channels) -> np.ndarray:
    return np.flatnonzero(np.diff(channels.signal, prepend=-1) | np.diff(channels.kind, prepend=-1))


@dataclasses.dataclass(frozen=True)
class Statistic:
    """Unless α is ``shared`` among the kinds, each has a p-value of its own, for the caller to combine."""

    channels: Channels
    scales: Scales
    ranking: Ranking
    shared: bool = True

    @classmethod
    def unranked(
        cls, channels: Channels, weights: Sequence[int] = (), scales: Scales | None = None
    ) -> "Statistic":
        """One that raises no alarm. Its kinds share α by their ``weights``, or else equally."""
        ones = np.ones((1, len(channels.rate)))
        none = np.zeros((0, channels.signal.max() + 1, channels.kind.max() + 1))
        scales = scales or Scales(np.zeros(0, np.int64), 0 * ones, ones[None])
        return cls(channels, scales, Ranking.of(none, [*weights] or [1] * none.shape[2]))

    def ranked(self, **fields: Any) -> "Statistic":
        return dataclasses.replace(self, ranking=self.ranking._replace(**fields))

    def scores(self, heights: np.ndarray, broken: np.ndarray) -> np.ndarray:
        """`Ranking.scores` from each episode's greatest heights, (episodes, channels)."""
        starts = _run_starts(self.channels)
        scores = np.full((len(heights), *self.ranking.scores.shape[1:]), -np.inf)
        highest = np.maximum.reduceat(steepen(self.channels, heights), starts, axis=1)
        highest *= 1 + _ROUNDING * np.sign(highest)
        scores[:, self.channels.signal[starts], self.channels.kind[starts]] = highest
        scores[broken] = np.inf
        return scores

    @functools.cached_property
    def rule(self) -> Rule:
        table, ranking = thresholds(self.ranking, self.shared), self.ranking
        padded = np.pad(table, [(0, 0), (0, 0), (1, 0)], constant_values=-np.inf)
        critical = np.ascontiguousarray(padded[..., -ranking.exceedances])
        ends = np.append(_run_starts(self.channels)[1:], len(self.channels.rate))
        guarantee = ranking.strata, ranking.level, ranking.stretch
        channels, scales = Channels(*map(_lined_up, self.channels)), Scales(*map(_lined_up, self.scales))
        return Rule(channels, ends, scales, table, critical, *guarantee)

    @property
    def kinds(self) -> int:
        return self.ranking.scores.shape[2]

    @property
    def threshold(self) -> float:
        """The statistic above which the alarm comes."""
        return float(self.rule.critical[-1, 0])

    @property
    def peaks(self) -> np.ndarray:
        """The statistic's peak in each ranked episode."""
        moved = [shown(self.rule.critical, -1, kind, 0.0) for kind in range(self.kinds)]
        return (self.ranking.scores.max(axis=1) + moved).max(axis=1)

    def moved(self, positions: np.ndarray) -> "Statistic":
        """For rows in which each reading is at another position."""
        channels = self.channels._replace(position=positions[self.channels.position])
        return dataclasses.replace(self, channels=channels)

    def only(self, signals: Sequence[int]) -> "Statistic":
        """With just these signals, in ascending order, numbered anew. Their kinds share all of α."""
        kept = np.isin(self.channels.signal, signals)
        channels = self.channels.where(kept)
        kinds, kind = np.unique(channels.kind, return_inverse=True)
        channels = channels._replace(signal=np.searchsorted(signals, channels.signal), kind=kind)
        edges, offset, width = self.scales
        scales = Scales(edges, offset[:, kept].copy(), width[..., kept].copy())
        scores, apart = (part[:, signals][..., kinds] for part in self.ranking[:2])
        ranking = self.ranking._replace(scores=scores, apart=apart, weights=self.ranking.weights[kinds])
        return Statistic(channels, scales, ranking, self.shared)

    def pooled(self, kinds: Sequence[int]) -> "Statistic":
        """With these kinds of evidence as one, in the place and with the weight of the first."""
        into = np.array([kinds[0] if kind in kinds else kind for kind in range(self.kinds)])
        kept, new = np.unique(into, return_inverse=True)
        scores, apart = (
            np.stack([part[..., into == kind].max(axis=2) for kind in kept], axis=2)
            for part in self.ranking[:2]
        )
        pooled = dataclasses.replace(self, channels=self.channels._replace(kind=new[self.channels.kind]))
        return pooled.ranked(scores=scores, apart=apart, weights=self.ranking.weights[kept])

    def buffers(self, slots: int, rows: int, signals: int) -> tuple[Memory, Verdicts]:
        c, kinds = len(self.channels.rate), self.kinds
        notes = _lined_up(np.zeros((slots, c))), np.full((slots, 3), -1), np.zeros((slots, 3, c))
        memory = Memory(
            _lined_up(np.zeros((slots, 3, c))), np.ones((slots, kinds)), np.full((slots, 2), -1), *notes
        )
        wide = np.zeros((rows, signals)), np.ones((rows, kinds))
        return memory, Verdicts(*wide, np.zeros(rows), np.ones(rows), np.full(rows, -1), np.full(rows, -1))

    def stage(self, memory: Memory, steps: tuple, readings: np.ndarray, owners: Any, out: Verdicts) -> Stage:
        """``steps`` is each row's slot, step, freshness and task; ``owners`` is each reading's signal."""
        scratch = _lined_up(np.zeros(len(self.channels.rate))), np.zeros(self.kinds)
        return Stage(decide, (self.rule, memory, *scratch, *steps, readings, owners, out))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = flatten(channels=self.channels, scales=self.scales, ranking=self.ranking)
        del arrays["channels.signal"], arrays["channels.sensor"]  # the readings tell these
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Arrays, positions: np.ndarray, owners: np.ndarray, sensors: np.ndarray, signals: int
    ) -> "Statistic":
        """``positions`` maps the file's to present ones, whose ``owners`` and ``sensors`` follow.

        The first ``signals`` owners have channels.
        """
        stored = arrays["channels.position"]
        expect("a channel", np.int64, (max(stored.size, 1),), stored, low=0, high=len(positions) - 1)
        position = positions[stored]
        require((position >= 0).all(), "a signal's list of readings")
        arrays = {
            **arrays,
            **flatten(
                channels={"position": position, "signal": owners[position], "sensor": sensors[position]}
            ),
        }
        channels, scales = rebuild(Channels, arrays, "channels"), rebuild(Scales, arrays, "scales")
        ranking, c = rebuild(Ranking, arrays, "ranking"), position.shape
        expect("a channel", np.int64, c, channels.kind, low=0, high=c[0])
        expect(
            "a channel", bool, c, channels.precedence, channels.signed, channels.absolute, channels.relative
        )
        expect("a channel's rate", float, c, channels.smoothing, channels.rate, low=TINY, high=1)
        expect("a channel's limit", float, c, channels.growth, low=0, high=10)
        expect("a channel's scale", float, c, channels.steepness, low=TINY, high=STEEPEST)
        expect("a channel's limit", float, c, channels.limit, low=TINY, high=np.inf)
        expect("a channel's scale", float, c, channels.least_width, low=TINY)
        expect("a channel's scale", float, c, channels.centre)
        expect("a phase", np.int64, (scales.edges.size,), scales.edges, low=0)
        expect("a channel's scale", float, (scales.edges.size + 1, *c), scales.offset)
        layers = max(scales.width.size // scales.offset.size, 1)
        expect("a channel's scale", float, (layers, *scales.offset.shape), scales.width, low=TINY)
        require((np.diff(channels.signal * (c[0] + 1) + channels.kind) >= 0).all(), "the channels' order")
        shape = signals, len(set(channels.kind))
        require(set(channels.signal) == set(range(signals)), "a channel's signal")
        require(shape[1] == channels.kind.max() + 1, "a channel's kind")
        for part in ranking[:2]:
            expect("the calibration", float, (*part.shape[:1], *shape), part, low=-np.inf, high=np.inf)
        expect("a share", np.int64, shape[1:], ranking.weights, low=1, high=12)
        sizes, strata = ranking.sizes, ranking.strata
        expect("a stratum", np.int64, (sizes.size,), sizes, low=1, high=len(ranking.apart))
        expect("a stratum", float, sizes.shape, ranking.shares, low=TINY)
        expect("a stratum", np.int64, (max(strata.size, 1),), strata, low=0, high=len(sizes))
        require(ranking.level <= 1 and sizes.sum() == len(ranking.apart), "the calibration")
        require(layers in (1, len(sizes) + 1), "a stratum")
        return cls(channels, scales, ranking)
