"""The camera signal: whether a camera is frozen, dark, moved or covered, or shows something unfamiliar.

Pretrained features are made to ignore light and small shifts, so the signal also reads a coarse picture. It
compares that with the frame before, which shows a sudden change however much the episodes differ, and with
frames of nominal episodes, which shows one that came slowly or was there from the start.
"""

import dataclasses
from collections import namedtuple
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import inlined
from safeimitate.models import Layout
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.signals.camera._pictures import (
    COVERED,
    FADING,
    HUGE,
    MOVED,
    OBJECT,
    UNFAMILIAR,
    appeared,
    compare,
    nearest,
    unseen,
)
from safeimitate.signals.camera._scenes import (
    EXAMPLES,
    choose_examples,
    feature_columns,
    feature_model,
    padded,
    some_pictures,
    stacked,
)
from safeimitate.spaces import Camera as Place
from safeimitate.statistic import Reading
from safeimitate.storage import TINY, expect, require

_STILL = 0.02  # of a picture's usual distance from the mean picture


class _Kind(NamedTuple):
    """A kind of change, with the floors and the limits of its lasting and its sudden reading.

    The plainer kinds have higher limits, so that a gross fault is named by those.
    """

    phrase: str
    floors: tuple[float, float]
    limits: tuple[float, float]


# In the order of the kernels' results. Objects, and sudden motion or cover, are squared: few nominal episodes
# come near twice their record, where sensors' errors often do.
_KINDS = {
    "dark": _Kind("is darker", (0.03, 0.03), (12.0, 12.0)),
    "bright": _Kind("is brighter", (0.03, 0.03), (12.0, 12.0)),
    "tinted": _Kind("has another colour cast", (0.04, 0.04), (8.0, 8.0)),
    "blurred": _Kind("is blurred", (0.05, 0.05), (6.0, 6.0)),
    "noisy": _Kind("is noisy", (0.05, 0.05), (6.0, 6.0)),
    "moved": _Kind("has moved", (0.03, 0.02**2), (10.0, 64.0)),
    "blank": _Kind("is covered by something blank", (0.008, 0.008), (10.0, 10.0)),
    "covered": _Kind("is covered, in part or whole", (0.004, 0.03**2), (9.0, 36.0)),
    "object": _Kind("shows an unfamiliar object", (0.06**2, 0.07**2), (16.0, 36.0)),
    "unfamiliar": _Kind("shows an unfamiliar scene", (0.2, 0.3), (5.0, 5.0)),
}
_COUNT, _FIRST = len(_KINDS), 3
_NAMES = ["largest", "frozen", "frozen_in_motion", *_KINDS, *(f"sudden_{name}" for name in _KINDS)]
_Readings = namedtuple("_Readings", _NAMES)  # type: ignore[misc]


class _Weights(NamedTuple):
    """One entry per camera, padded with zeros to the size of the largest."""

    black: np.ndarray
    span: np.ndarray  # from black to the brightest level
    still: np.ndarray  # the mean change of a picture that counts as none
    examples: np.ndarray  # (values, examples): a picture with its texture, and its mean green
    palette: np.ndarray  # (3, examples): colours that between them cover the pictures'
    centre: np.ndarray  # of the features
    whitening: np.ndarray  # (2, features, features): of the features, and of their changes


class _Columns(NamedTuple):
    """Where to read in a row of observations."""

    pictures: np.ndarray  # per camera: the first column, the channels, the height and the width
    features: np.ndarray  # per camera, padded
    others: np.ndarray  # the places in a state of the sensors that are no camera
    floors: np.ndarray  # (2, kinds)


class _Memory(NamedTuple):
    """Per slot and camera."""

    last: np.ndarray
    features: np.ndarray
    recent: np.ndarray  # see `appeared`
    motion: np.ndarray  # its fading peak, for the whole picture; negative before any
    repeats: np.ndarray
    anchor: np.ndarray  # the picture when it last changed
    pose: np.ndarray  # the other sensors then


class _Scratch(NamedTuple):
    picture: np.ndarray
    example: np.ndarray
    work: np.ndarray
    distances: np.ndarray
    offsets: np.ndarray
    found: np.ndarray  # (2, kinds): the changes from the nearest example, and from the last frame


@inlined
def _length(whitening: np.ndarray, offsets: np.ndarray) -> float:
    total = 0.0
    for i in range(len(offsets)):
        along = 0.0
        for j in range(len(offsets)):
            along += whitening[i, j] * offsets[j]
        total += along * along
    return np.sqrt(total)


@inlined
def _standstill(anchor: Any, pose: Any, now: Any, still: float, state: Any, others: Any) -> float:
    """How far the other sensors have moved since the picture last changed by more than ``still``."""
    change, motion = 0.0, 0.0
    for p in range(len(now)):
        change += abs(now[p] - anchor[p]) / len(now)
    if change > still:
        for p in range(len(now)):
            anchor[p] = now[p]
        for j in range(len(others)):
            pose[j] = state[others[j]]
    for j in range(len(others)):
        motion += abs(state[others[j]] - pose[j]) / len(others)
    return motion


@inlined
def _lasting(weights: _Weights, c: int, size: tuple, now: Any, scratch: _Scratch) -> None:
    cells, examples, found = size[0] * size[1], weights.examples[c], scratch.found[0]
    best = nearest(now, cells, examples, scratch.distances)
    for p in range(len(now)):
        scratch.example[p] = examples[p, best]
    light, trust = compare(now, scratch.example, size, scratch.work, found)
    mean, most = unseen(scratch.work[0], cells, examples, weights.palette[c], scratch.distances)
    found[COVERED], found[OBJECT] = 0.3 * found[COVERED] + light * mean, (trust * most) ** 2


@inlined
def _sudden(memory: _Memory, own: tuple, size: tuple, now: Any, scratch: _Scratch) -> None:
    found = scratch.found[1]
    light, trust = compare(now, memory.last[own], size, scratch.work, found)
    share, most = appeared(memory.last[own], size, scratch.work, memory.recent[own])
    found[COVERED], found[OBJECT] = (found[COVERED] + light * share) ** 2, (trust * most) ** 2
    # A camera on a robot moves, but it gathers speed over several frames.
    before = found[MOVED] if memory.motion[own] < 0 else memory.motion[own]
    found[MOVED], memory.motion[own] = (
        max(found[MOVED] - before, 0.0) ** 2,
        max(found[MOVED], FADING * before),
    )


@inlined
def _read(weights: _Weights, columns: _Columns, c: int, seen: np.ndarray, picture: np.ndarray) -> None:
    first, channels, height, width = columns.pictures[c]
    cells = height * width
    for k in range(3):
        for p in range(cells):
            level = (seen[first + k % channels * cells + p] - weights.black[c]) / weights.span[c]
            picture[k * cells + p] = min(max(level, -HUGE), HUGE)
    picture[3 * cells] = min(seen[first + channels * cells] / weights.span[c], HUGE)
    picture[3 * cells + 1] = seen[first + channels * cells + 1]


@inlined
def _step(arguments: tuple, count: int) -> None:
    _, weights, (columns, memory, scratch), inputs, readings, at = arguments
    for row in range(count):
        seen, out, fresh = inputs.observations[row], readings[row], inputs.known[row] <= 0
        for c in range(len(weights.black) if inputs.known[row] >= 0 else 0):
            size, own = (columns.pictures[c, 2], columns.pictures[c, 3]), (inputs.slot[row], c)
            now, last = scratch.picture[: 3 * size[0] * size[1] + 2], memory.last[own]
            features, same = memory.features[own], not fresh
            _read(weights, columns, c, seen, now)
            for p in range(len(now)):
                same &= now[p] == last[p]
            if fresh:  # it may have been in motion already
                memory.recent[own][:], memory.motion[own] = -1.0, -1.0

            # A slow camera's repeats are passed over, so that its changes are from frame to frame.
            for k in range(1 if fresh or same else 2):
                if k:
                    _sudden(memory, own, size, now, scratch)
                else:
                    _lasting(weights, c, size, now, scratch)
                for j in range(len(features)):
                    before = features[j] if k else weights.centre[c, j]
                    scratch.offsets[j] = seen[columns.features[c, j]] - before
                scratch.found[k, UNFAMILIAR] = _length(weights.whitening[c, k], scratch.offsets)
                for kind in range(_COUNT):
                    out[at[_FIRST + k * _COUNT + kind] + c] = scratch.found[k, kind]
                for kind in range(UNFAMILIAR):  # features jump far more than pictures do
                    out[at.largest] = max(out[at.largest], scratch.found[k, kind] / columns.floors[k, kind])

            out[at.frozen + c] = memory.repeats[own] = memory.repeats[own] + 1 if same else 0
            out[at.largest] = max(out[at.largest], memory.repeats[own])
            still, state = -1.0 if fresh else weights.still[c], inputs.plausible[row]
            motion = _standstill(memory.anchor[own], memory.pose[own], now, still, state, columns.others)
            out[at.frozen_in_motion + c] = motion
            for p in range(len(now)):
                last[p] = now[p]
            for j in range(len(features)):
                features[j] = seen[columns.features[c, j]]


def _cameras(layout: Layout) -> list[Place]:
    """Those that are not ignored, without the features that are."""
    sensors, used = layout.sensors, layout.units.columns
    ignored = np.setdiff1d(sensors.columns(), used)
    return [
        own._replace(features=np.setdiff1d(own.features, ignored))
        for own in sensors.cameras
        if np.isin(own.features, used).any()
    ]


def _sizes(cameras: Sequence[Place]) -> tuple[int, int]:
    """The most values in a picture with its texture, and the most features."""
    values = max((3 * own.shape[1] * own.shape[2] + 2 for own in cameras), default=2)
    return values, max((len(feature_columns(own)) for own in cameras), default=0)


class Camera(FittedSignal):
    name, step, Weights, lacking = "camera", _step, _Weights, "an image among the observations"

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        cameras, levels, examples = _cameras(layout), [], []
        values, count = _sizes(cameras)
        for pictures in (some_pictures(own, data.train) for own in cameras):
            black = min(pictures[:, :-2].min(), 0.0)
            span = pictures[:, :-2].max() - black or 1.0
            levels.append([black, span, _STILL * np.abs(pictures - pictures.mean(axis=0)).mean() / span])
            examples.append(choose_examples(pictures, black, span))
        features = [feature_model(own, data.train) for own in cameras]
        weights = (
            *np.reshape(levels, (-1, 3)).T.copy(),
            *stacked(examples, values),
            padded([centre for centre, _ in features], (count,)),
            padded([whitening for _, whitening in features], (2, count, count)),
        )
        return cls(layout, _Weights._make(weights))

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        """Frames of the deployed policy join those of the demonstrations."""
        weights, cameras = self.weights, _cameras(self.layout)
        pictures = (some_pictures(own, data.train) for own in cameras)
        new = stacked([*map(choose_examples, pictures, weights.black, weights.span)], _sizes(cameras)[0])
        examples, palette = (
            np.concatenate([old[..., :EXAMPLES], own], axis=2)
            for old, own in zip((weights.examples, weights.palette), new, strict=True)
        )
        return dataclasses.replace(self, weights=weights._replace(examples=examples, palette=palette))

    def declare(self) -> Any:
        sensors = np.array([own.sensor for own in _cameras(self.layout)], np.int64)

        def reading(*steps: int, **options: Any) -> Reading:
            """For one camera it is one number, which a trace keeps."""
            return Reading(
                steps * bool(len(sensors)), sensor=sensors[0] if len(sensors) == 1 else sensors, **options
            )

        lasting = [reading(3, floor=own.floors[0], limit=own.limits[0]) for own in _KINDS.values()]
        sudden = [
            # Over many steps, the changes of light add up to a slow one within the episode.
            reading(
                *(1, 24) if name in ("dark", "bright") else (1,), floor=own.floors[1], limit=own.limits[1]
            )
            for name, own in _KINDS.items()
        ]
        # A slow camera repeats its frames, as does a rendered scene at rest. Calibration shows how long.
        frozen = reading(1, floor=1.0, limit=np.inf), reading(1, floor=0.1, limit=np.inf)
        return _Readings._make([Reading(steps=()), *frozen, *lasting, *sudden])

    @staticmethod
    def phrase(reading: str) -> str:
        """What a camera does if this reading alarms, as in "is darker"."""
        kind = _KINDS.get(reading.removeprefix("sudden_"))
        return kind.phrase if kind else "is frozen"

    def memory(self, slots: int) -> tuple:
        layout, cameras = self.layout, _cameras(self.layout)
        (values, count), n = _sizes(cameras), len(cameras)
        filmed = np.concatenate([[], *(own.features for own in cameras)])
        others = np.flatnonzero(~np.isin(layout.units.columns, filmed) & ~layout.units.static)
        columns = _Columns(
            np.array([(own.picture, *own.shape) for own in cameras], np.int64).reshape(n, 4),
            np.array([np.resize(feature_columns(own), count) for own in cameras], np.int64).reshape(n, count),
            others,
            np.array([own.floors for own in _KINDS.values()]).T.copy(),
        )
        last, anchor = np.zeros((2, slots, n, values), np.float32)
        features, pose = np.zeros((slots, n, count)), np.zeros((slots, n, len(others)))
        recent, (motion, repeats) = np.zeros((slots, n, 3, values // 3)), np.zeros((2, slots, n))
        shapes = values, values, (3, values), self.weights.examples.shape[2]
        scratch = *(np.zeros(shape, np.float32) for shape in shapes), np.zeros(count), np.zeros((2, _COUNT))
        return (
            columns,
            _Memory(last, features, recent, motion, repeats, anchor, pose),
            _Scratch._make(scratch),
        )

    def checked(self) -> Self:
        weights, cameras = self.weights, _cameras(self.layout)
        (values, count), n, what = _sizes(cameras), len(cameras), "the camera signal"
        expect(what, float, (n,), weights.black, weights.still)
        expect(what, float, (n,), weights.span, low=TINY)
        require(weights.examples.shape[2:] in [(EXAMPLES,), (2 * EXAMPLES,)], what)
        expect(what, np.float32, (n, values + 1, weights.examples.shape[2]), weights.examples)
        expect(what, np.float32, (n, 3, weights.examples.shape[2]), weights.palette)
        expect(what, float, (n, count), weights.centre)
        expect(what, float, (n, 2, count, count), weights.whitening)
        return self
