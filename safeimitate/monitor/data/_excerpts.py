"""Parts of episodes that a monitor keeps as numbers, and saves."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.models import Layout, Steps
from safeimitate.storage import expect, expect_parts


class Span(NamedTuple):
    """An episode, or a stretch of it."""

    episode: int
    first: int
    end: int


class Excerpts(NamedTuple):
    """Steps end to end, in parts of ``lengths`` that begin at the steps ``firsts``, in ``tasks``."""

    steps: Steps
    lengths: np.ndarray
    firsts: np.ndarray
    tasks: np.ndarray

    @classmethod
    def of(cls, layout: Layout, parts: Sequence[tuple[Steps, int, int]]) -> "Excerpts":
        """From each part's steps, with as many observations as actions, its first step and its task."""
        sizes = layout.sensors.size, layout.actions.size, layout.actions.size
        joined = (
            np.concatenate([np.zeros((0, size)), *(steps[i] for steps, _, _ in parts)])
            for i, size in enumerate(sizes)
        )
        facts = np.array([(len(steps.actions), *others) for steps, *others in parts], np.int64)
        return cls(Steps(*joined), *np.ascontiguousarray(facts.reshape(-1, 3).T))

    @property
    def parts(self) -> list[tuple[Steps, int, int]]:
        """What `of` was given."""
        ends = itertools.pairwise([0, *self.lengths.cumsum()])
        steps = [Steps(*(part[a:b] for part in self.steps)) for a, b in ends]
        return list(zip(steps, self.firsts.tolist(), self.tasks.tolist(), strict=True))

    def checked(self, layout: Layout) -> "Excerpts":
        """As read from a file."""
        for part, size in zip(self.steps, (layout.sensors.size, *[layout.actions.size] * 2), strict=True):
            expect_parts("an excerpt", self.lengths, float, (size,), np.nan_to_num(part))
        expect("an excerpt", np.int64, self.lengths.shape, self.firsts, low=0, high=2**62)
        expect("an excerpt", np.int64, self.lengths.shape, self.tasks, low=-1, high=len(layout.tasks) - 1)
        return self
