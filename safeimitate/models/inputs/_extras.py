"""A policy's extras, such as its action chunks and embeddings, as one row of numbers per step."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from safeimitate.episodes import Episode
from safeimitate.models.inputs._units import OVERFLOW
from safeimitate.storage import Arrays, expect, flatten, require

MOST_NUMBERS = 100_000  # in one step's extras
_MOST_SAMPLED = 10_000_000


@dataclasses.dataclass(frozen=True)
class Extras:
    """Each extra's shape at one step, in the order of the row.

    The ``sparse`` ones were at times repeated or all NaN in calibration, as a chunk is between two plans.
    Where they are NaN or absent they keep their last value, or 0. In any other, NaN is a fault.
    """

    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    sparse: Collection[str] = ()

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Extras":
        """Those of these episodes, which must all have the same."""
        found = [{name: rows.shape[1:] for name, rows in (own.extras or {}).items()} for own in episodes]
        for index, shapes in enumerate(found):
            if shapes != found[0]:
                raise ValueError(
                    f"Calibration episode {index} has the extras {shapes}, but episode 0 has {found[0]}. "
                    "Record all with the same policy, or drop them with episode.replace(extras=None)."
                )
        sparse = [name for name in found[0] if any(_pauses(own.extras[name]) for own in episodes)]  # type: ignore[index]
        extras = cls(dict(sorted(found[0].items())), sorted(sparse))
        if extras.size > MOST_NUMBERS:
            raise ValueError(
                f"The extras hold {extras.size:,} numbers per step, and the limit is {MOST_NUMBERS:,}. "
                "Keep fewer samples of a chunk, or average an embedding over its tokens."
            )
        return extras

    @property
    def names(self) -> list[str]:
        return list(self.shapes)

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        ends = itertools.accumulate(map(math.prod, self.shapes.values()), initial=0)
        return dict(zip(self.shapes, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    @functools.cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def only(self, names: Collection[str]) -> "Extras":
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return Extras(shapes, [name for name in self.sparse if name in names])

    def _missing(self, name: str, found: str) -> ValueError:
        remedy = (
            "Pass it in extras=, or give the wrapper, as policy=, the very object that you call. The "
            "signal of that name, and risk, read it: leave them out with monitor.only(...) to do without."
        )
        return ValueError(
            f"This monitor was calibrated with the policy's extra {name!r}, of shape {self.shapes[name]} at "
            f"each step, but got {found}. {remedy if found == 'none' else 'A new policy needs calibrating.'}"
        )

    def encode(self, episode: Episode) -> np.ndarray:
        """(steps, size), as `write` gives it step by step."""
        rows = np.zeros((len(episode), self.size))
        for name, place in self.places.items():
            values = (episode.extras or {}).get(name)
            if values is None or np.squeeze(values[0]).shape != _squeezed(self.shapes[name]):
                raise self._missing(name, "none" if values is None else f"shape {values.shape[1:]}")
            rows[:, place] = values.reshape(len(rows), -1)
            if name in self.sparse:
                last = np.maximum.accumulate(np.where(_gaps(values), -1, np.arange(len(rows))))
                rows[:, place] = np.where(last[:, None] < 0, 0.0, rows[last, place])
        return rows

    def sample(self, episodes: Sequence[Episode], count: int, rng: np.random.Generator) -> np.ndarray:
        """About ``count`` finite rows of `encode`, fewer if they are very long, equally from each episode."""
        each = -(-min(count, _MOST_SAMPLED // self.size) // len(episodes))
        rows = np.concatenate([self.encode(own)[rng.permutation(len(own))[:each]] for own in episodes])
        return rows[(np.abs(rows) < OVERFLOW).all(axis=1)]

    def write(self, extras: Mapping[str, Any] | None, row: np.ndarray, first: bool = False) -> None:
        """One step's extras into ``row``, which holds those of the step before. The ``first`` needs all."""
        if extras is not None and type(extras) is not dict and not isinstance(extras, Mapping):
            raise ValueError(f"extras must be a dict of arrays by name, got a {type(extras).__name__}.")
        for name, place in self.places.items():
            value = extras.get(name) if extras else None
            if value is None:
                if first or name not in self.sparse:
                    raise self._missing(name, "none")
                continue
            if type(value) is not np.ndarray:
                value = np.asarray(value.detach().float().cpu() if hasattr(value, "detach") else value, float)
            if value.shape != self.shapes[name] and _squeezed(value.shape) != _squeezed(self.shapes[name]):
                raise self._missing(name, f"shape {value.shape}")
            if not (name in self.sparse and (item := value.item(0)) != item and np.isnan(value).all()):
                row[place] = value.ravel()

    def to_arrays(self) -> dict[str, np.ndarray]:
        shapes = {str(at): np.array(shape, np.int64) for at, shape in enumerate(self.shapes.values())}
        sparse = np.array([name in self.sparse for name in self.shapes], bool)
        return flatten(names=np.array(self.names, str), sparse=sparse, shapes=shapes)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Extras":
        names = labels(arrays["names"], "an extra's name")
        expect("an extra", bool, (len(names),), arrays["sparse"])
        shapes = [arrays[f"shapes.{at}"] for at in range(len(names))]
        for shape in shapes:
            expect("an extra's shape", np.int64, (shape.size,), shape, low=1, high=MOST_NUMBERS)
        sparse = list(itertools.compress(names, arrays["sparse"]))
        extras = cls({name: tuple(own.tolist()) for name, own in zip(names, shapes, strict=True)}, sparse)
        require(extras.size <= MOST_NUMBERS, "an extra's shape")
        return extras


def labels(stored: np.ndarray, what: str) -> tuple[str, ...]:
    """Distinct names, as read from a file."""
    require(stored.dtype.kind == "U" and stored.ndim == 1 and len(set(stored)) == len(stored), what)
    return tuple(stored.tolist())


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.isnan(values.reshape(len(values), -1)).all(axis=1)


def _pauses(values: np.ndarray) -> bool:
    rows = values.reshape(len(values), -1)
    return bool(_gaps(rows).any() or (rows[1:] == rows[:-1]).all(axis=1).any())


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
