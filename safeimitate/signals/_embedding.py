"""The embedding signal: novelty in the policy's own features, taken as one vector."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import inlined
from safeimitate.detectors import neighbour_distance
from safeimitate.episodes import Episode
from safeimitate.models import Layout, principal_axes, project, spread_out
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading
from safeimitate.storage import expect, require

NAME = "embedding"
_AXES, _LEADING, _LANDMARKS, _ROWS = 48, 12, 128, 6000
_RIDGE = 1e-3  # of the mean variance


class _Weights(NamedTuple):
    """Probabilistic PCA. Each weight is the inverse of a variance, over the squared length that is usual."""

    centre: np.ndarray
    axes: np.ndarray  # (numbers, axes); empty while the signal is off
    weights: np.ndarray  # along each axis, and last for all that is left
    landmarks: np.ndarray  # (leading axes, n), in units of their usual distance
    unit: np.ndarray


class _Readings(NamedTuple):
    distance: Any
    nearest: Any


@inlined
def _step(arguments: tuple, count: int) -> None:
    _, weights, (first, along, work), inputs, readings, at = arguments
    for row in range(count):
        rest = project(inputs.extras[row, first:], weights.centre, weights.axes, along)
        total = 0.0
        for k in range(len(along)):
            total += weights.weights[k] * along[k] ** 2
            rest -= along[k] ** 2
            along[k] *= weights.unit[0]
        readings[row, at.distance] = np.log1p(np.sqrt(total + weights.weights[-1] * abs(rest)))
        nearest = neighbour_distance(weights.landmarks, along[: len(weights.landmarks)], 1, work)
        readings[row, at.nearest] = np.log1p(nearest)


class Embedding(FittedSignal):
    name, step, Weights, needs_rollouts = NAME, _step, _Weights, True
    lacking = 'an extra named just "embedding", in at least 8 more successes than are needed to rank'

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        none = np.zeros((0, 0), np.float32)
        return cls(layout, _Weights(np.zeros(0), none, np.zeros(1), none, np.ones(1)))

    def wants(self, rollouts: Sequence[Episode]) -> bool:
        return any(NAME in name for episode in rollouts for name in episode.extras or ())

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        if NAME not in self.layout.extras.shapes:
            return self
        extras = self.layout.extras.only([NAME])
        rows, unseen = (extras.sample([own for own, _ in part], _ROWS, rng) for part in data[:2])
        if not (len(rows) and len(unseen)):
            return self
        centre, axes = principal_axes(rows, _AXES, rng)
        # Unseen episodes give the variances: those of the fitted rows are too small off the leading axes.
        along = (unseen - centre) @ axes
        rest = np.abs(np.square(unseen - centre).sum(axis=1) - np.square(along).sum(axis=1))
        fitted = (rows - centre) @ axes
        variances = np.append(np.maximum(np.square(along).mean(axis=0), fitted.var(axis=0)), rest.mean())
        variances += _RIDGE * variances.mean() + 1e-12 * np.square(centre).mean() + 1e-30
        shares = np.append(np.ones(axes.shape[1]), min(len(centre) - axes.shape[1], _AXES // 3))
        landmarks = spread_out(fitted[:, :_LEADING], _LANDMARKS, rng)
        work = np.zeros(landmarks.shape[1] + 1, np.float32)
        points = np.ascontiguousarray(along[:500, :_LEADING], np.float32)
        gaps = [neighbour_distance(landmarks, point, 1, work) for point in points]
        unit = 1 / (np.mean(gaps) + 0.1 * np.sqrt(variances[0]))
        weights = shares / shares.sum() / variances
        return dataclasses.replace(
            self, weights=_Weights(centre, axes, weights, landmarks * np.float32(unit), np.array([unit]))
        )

    @property
    def extras(self) -> Sequence[str]:
        return [NAME]

    def declare(self) -> _Readings:
        on = bool(self.weights.axes.size)
        return _Readings(distance=Reading((1, 8) * on, floor=0.15), nearest=Reading((4,) * on, floor=0.15))

    def memory(self, slots: int) -> tuple:
        along, work = self.weights.axes.shape[1], self.weights.landmarks.shape[1] + 1
        return self.layout.extras.places[NAME].start, np.zeros(along, np.float32), np.zeros(work, np.float32)

    def checked(self) -> Self:
        centre, axes, weights, landmarks, unit = self.weights
        size, count = self.layout.extras.only([NAME]).size * bool(centre.size), weights.size - 1
        expect("the embedding signal", float, (size,), centre)
        expect("the embedding signal", np.float32, (size, count), axes)
        expect("the embedding signal", float, (count + 1,), weights, low=0)
        expect("the embedding signal", float, (1,), unit, low=0)
        leading = min(count, _LEADING)
        expect("the embedding signal", np.float32, (leading, landmarks.size // max(leading, 1)), landmarks)
        require(bool(landmarks.size) == bool(size), "the embedding signal")
        return self
