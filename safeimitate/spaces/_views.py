"""Which parts of an observation are images, and the fitting and restoring of their encoders."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.spaces._blocks import sample
from safeimitate.spaces._cameras import View
from safeimitate.spaces._components import MOST_SENSORS, Components
from safeimitate.spaces._encoders import Encoder, as_encoder
from safeimitate.spaces._images import ImageEncoder
from safeimitate.spaces._numbers import is_video
from safeimitate.spaces._pixels import picture_axes
from safeimitate.spaces._pretrained import Pretrained
from safeimitate.spaces._sensors import MOST_COLUMNS, Path, Sensors, label, leaves, part

_MOST_FRAMES = 500  # to find components among; each is encoded twice
_BUILT_IN, _OWN = "image", "own"  # in a file; any other kind of encoder is a pretrained one's name


def _is_shaped_like_an_image(space: spaces.Space) -> bool:
    shape = space.shape or ()
    if not isinstance(space, spaces.Box) or len(shape) < 2:
        return False
    rows = picture_axes(shape)
    return min(shape[rows : rows + 2]) >= 8 and (space.dtype == np.uint8 or math.prod(shape) >= 512)


def _is_sensors(space: spaces.Space, episodes: Sequence[Any]) -> bool:
    """Whether an array that is shaped like an image is really a stack or a table of sensors.

    In a stack, each step shifts the rows by one. In an image, neighbours along both sides are alike.
    """
    shape, is_bytes = space.shape or (), space.dtype == np.uint8
    if math.prod(shape) > MOST_COLUMNS or (is_bytes and len(shape) > 2) or any(map(is_video, episodes)):
        return False
    # Many episodes begin at rest, where a stack does not show.
    pairs = [rows[at : at + 2] for rows in episodes[:50] if len(rows) > 1 for at in {0, len(rows) // 2 - 1}]
    first = picture_axes(shape)
    for axis in (first, first + 1) if pairs else ():
        before, after = np.moveaxis(np.array(pairs, float), (1, 2 + axis), (0, 1))
        shifts = np.array_equal(before[1:], after[:-1]) or np.array_equal(before[:-1], after[1:])
        far = np.abs(before - np.roll(before, len(before) // 2, axis=0)).mean()
        unlike = np.abs(np.diff(before, axis=0)).mean() > 0.8 * far > 0
        if (shifts and not np.array_equal(before, after)) or (unlike and not is_bytes):
            return True
    return False


def _images(space: spaces.Space, observations: Sequence[Any]) -> Mapping[Path, spaces.Space]:
    return {
        path: leaf
        for path, leaf in leaves(space)
        if _is_shaped_like_an_image(leaf)
        and not _is_sensors(leaf, [part(own, path, leaf) for own in observations])
    }


def _parts_for_encoder(space: spaces.Space, encoder: Encoder) -> Mapping[Path, spaces.Space]:
    """The parts that a user's encoder is for, where there is no image."""
    boxes = {path: leaf for path, leaf in leaves(space) if isinstance(leaf, spaces.Box)}
    chosen = {path: leaf for path, leaf in boxes.items() if _is_shaped_like_an_image(leaf)}
    chosen = chosen or {path: leaf for path, leaf in boxes.items() if len(leaf.shape) >= 2 or not path}
    if isinstance(encoder, Pretrained):
        raise ValueError(
            f"The encoder {encoder.name!r} is for images, but {space} has no part for it. Leave the encoder "
            "out. If a LeRobot dataset has lost its cameras, fetch its videos and install the extra 'vision'."
        )
    if not chosen:
        raise ValueError(
            f"An encoder was given, but {space} has no part for it: a Box of two or more axes, or one "
            "plain Box. Leave the encoder out, or flatten the observations into one Box."
        )
    return chosen


def fit_encoders(
    space: spaces.Space, observations: Sequence[Any], encoder: Any, rng: np.random.Generator
) -> dict[str, Encoder]:
    """An encoder for each image, by label: the user's, or one fitted on each episode's ``observations``."""
    chosen, given = _images(space, observations), encoder is not None
    encoder = as_encoder(encoder) if given else ImageEncoder()
    if given and not chosen:
        chosen = _parts_for_encoder(space, encoder)
    if not isinstance(encoder, ImageEncoder) or encoder.is_fitted:
        return dict.fromkeys(map(label, chosen), encoder)
    return {
        label(path): copy.copy(encoder).fit_episodes([part(own, path, leaf) for own in observations], rng)
        for path, leaf in chosen.items()
    }


def fit_views(
    space: spaces.Space,
    observations: Sequence[Any],
    encoder: Any,
    rng: np.random.Generator,
    learn: bool = True,
) -> dict[str, View]:
    """`fit_encoders`, with each image as a camera. Unless it may ``learn``, components are random."""
    encoders, images = fit_encoders(space, observations, encoder, rng), _images(space, observations)
    views = {}
    for path, leaf in (own for own in leaves(space) if label(own[0]) in encoders):
        view = View(leaf, encoders[label(path)], camera=path in images)
        if view.camera and type(view.encoder) is not ImageEncoder and view.feature_count > MOST_SENSORS:
            episodes = [part(own, path, leaf) for own in observations]
            components = (
                Components.fit(sample(view.features, episodes, _MOST_FRAMES, rng))
                if learn
                else Components.random(view.feature_count, rng)
            )
            view = dataclasses.replace(view, components=components)
        views[label(path)] = view
    return views


def encoder_kinds(sensors: Sensors) -> dict[str, str]:
    """What a file's header says of each encoder."""
    return {
        name: own.name if type(own) is Pretrained else _BUILT_IN if type(own) is ImageEncoder else _OWN
        for name, own in sensors.encoders.items()
    }


def restore_views(
    space: spaces.Space, kinds: Mapping[str, str], arrays: Sequence[Mapping[str, np.ndarray]], encoder: Any
) -> dict[str, View]:
    """From `encoder_kinds` and each view's arrays. A given ``encoder`` also replaces a pretrained one."""
    if names := [kind for kind in kinds.values() if kind != _BUILT_IN]:
        encoder = as_encoder(names[0] if encoder is None else encoder)
    parts, views = {label(path): leaf for path, leaf in leaves(space)}, {}
    for (name, kind), stored in zip(kinds.items(), arrays, strict=True):
        plain = {key: array for key, array in stored.items() if "." not in key and key != "camera"}
        own = ImageEncoder.from_arrays(plain) if kind == _BUILT_IN else encoder
        views[name] = view = View(
            parts[name], own, "camera" in stored and _is_shaped_like_an_image(parts[name])
        )
        if "components.axes" in stored:
            found = [stored[f"components.{field}"] for field in Components._fields]
            views[name] = dataclasses.replace(view, components=Components(*found).checked(view.feature_count))
    return views
