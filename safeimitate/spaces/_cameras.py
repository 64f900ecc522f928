"""Images as columns: an encoder's features, and a summary of the pixels for the camera signal."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from safeimitate.policies import from_torch
from safeimitate.spaces._blocks import in_blocks
from safeimitate.spaces._components import MOST_SENSORS, Components
from safeimitate.spaces._encoders import Encoder
from safeimitate.spaces._images import ImageEncoder
from safeimitate.spaces._pixels import TEXTURE, summarise, summary_shape
from safeimitate.spaces._pretrained import Pretrained


class Camera(NamedTuple):
    """Where a camera lies in an observation's row.

    Attributes:
        label: Its place in the observation.
        sensor: The sensor that stands for it.
        picture: The first column of a coarse picture of this ``shape``, which is (channels, height, width).
            The two after it hold the amount of fine detail, and the share of the picture that is blank.
        features: The columns of its encoder's features, or of their principal components.
        remainder: The column with the length of what those components leave out, or -1.
    """

    label: str
    sensor: int
    picture: int
    shape: tuple[int, int, int]
    features: np.ndarray
    remainder: int


def _checked(features: Any, count: int) -> np.ndarray:
    features = np.asarray(from_torch(features), float)
    if features.ndim != 2 or len(features) != count:
        raise ValueError(
            f"The encoder must turn {count} images into ({count}, k) features, got shape {features.shape}."
        )
    return features


@dataclasses.dataclass(frozen=True)
class View:
    """How a part of the observation goes through its encoder.

    A ``camera`` also gets a summary of its pixels. With ``components``, it is one sensor.
    """

    space: spaces.Space
    encoder: Encoder
    camera: bool = False
    components: Components | None = None

    @functools.cached_property
    def feature_count(self) -> int:
        return self.features(np.zeros((1, *(self.space.shape or ())), self.space.dtype)).shape[1]

    @functools.cached_property
    def summary_shape(self) -> tuple[int, int, int]:
        return summary_shape(self.space.shape or ())

    @functools.cached_property
    def widths(self) -> tuple[int, int]:
        """The numbers of columns that are sensors, and that only the camera signal reads."""
        summary = math.prod(self.summary_shape) + TEXTURE if self.camera else 0
        if self.components is None:
            return self.feature_count, summary
        count = self.components.axes.shape[1]
        return min(count, MOST_SENSORS), max(count - MOST_SENSORS, 0) + 1 + summary

    def placed(self, label: str, sensor: int, first: int, own_first: int) -> Camera:
        """This camera, if its two kinds of column begin at ``first`` and ``own_first``."""
        shown, own = self.widths
        picture = own_first + own - math.prod(self.summary_shape) - TEXTURE
        features = np.r_[first : first + shown, own_first : picture - 1]
        remainder = -1 if self.components is None else picture - 1
        return Camera(label, sensor, picture, self.summary_shape, features, remainder)

    def features(self, images: np.ndarray) -> np.ndarray:
        if type(self.encoder) is ImageEncoder:
            return self.encoder(images)
        if type(self.encoder) is Pretrained:
            features = _checked(self.encoder(images), len(images))
        else:  # one image at a time: how a user's network rounds a batch is unknown
            features = np.concatenate([_checked(self.encoder(image[None]), 1) for image in images])
        if images.dtype.kind == "f":  # an encoder may hide a broken pixel, which must still raise the alarm
            features[~np.isfinite(images).reshape(len(images), -1).all(axis=1)] = np.nan
        return features

    def _rows(self, images: np.ndarray) -> np.ndarray:
        features = self.features(images)
        if features.shape[1] != self.feature_count:
            raise ValueError(
                f"The encoder's features changed in number: {features.shape[1]}, not {self.feature_count}."
            )
        features = features if self.components is None else self.components(features)
        return np.hstack([features, summarise(images, self.summary_shape)]) if self.camera else features

    def columns(self, images: Any) -> np.ndarray:
        """(n, both `widths`) for an array of images, or a video."""
        if type(images) is np.ndarray and len(images) == 1:
            return self._rows(images)
        rows, first, last = np.empty((len(images), sum(self.widths))), 0, np.zeros(0)
        for block in in_blocks(images):
            own = rows[first : first + len(block)]
            if type(self.encoder) is not Pretrained:
                own[:] = self._rows(block)
            else:
                # A repeated frame must repeat its features exactly, as it does live. A batch may not.
                new = ~np.array([*map(np.array_equal, block, [last, *block])])
                if new.any():
                    own[new] = self._rows(block[new])
                for at in first + np.flatnonzero(~new):
                    rows[at] = rows[at - 1]
            first, last = first + len(block), block[-1]
        return rows

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = self.encoder.to_arrays() if type(self.encoder) is ImageEncoder else {}
        arrays |= {"camera": np.array(True)} if self.camera else {}
        components = {} if self.components is None else self.components._asdict()
        return arrays | {f"components.{name}": array for name, array in components.items()}
