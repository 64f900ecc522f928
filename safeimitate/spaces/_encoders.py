"""Whatever a user gives as an encoder, as one kind of function."""

import copy
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from safeimitate.policies import loaded_class
from safeimitate.spaces._pretrained import Pretrained

Encoder = Callable[[np.ndarray], Any]
"""Maps a batch of images, (n, *image shape), to features, (n, k)."""


class _FrozenModule:
    """A copy of a torch module in evaluation mode, so that dropout and later training move no verdict."""

    def __init__(self, module: Any) -> None:
        self._module = copy.deepcopy(module).eval()

    def __call__(self, images: np.ndarray) -> Any:
        import torch

        like = next(self._module.parameters(), torch.zeros(0))
        batch = torch.from_numpy(np.array(images, order="C")).to(like)
        with torch.no_grad():
            return self._module(batch / 255 if images.dtype == np.uint8 else batch)


def as_encoder(encoder: Any) -> Encoder:
    """``encoder`` as a function of numpy arrays. A torch module gets floats, with bytes scaled to [0, 1]."""
    if isinstance(encoder, str | os.PathLike):
        name = os.path.expanduser(encoder)
        if os.path.isdir(name) or (isinstance(encoder, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)):
            return Pretrained(name)
    if isinstance(encoder, type) or not callable(encoder):
        raise ValueError(
            "encoder must be a function or a torch module from n images to (n, k) features, a model's name "
            f"such as 'facebook/dinov2-small', or a folder that holds one; got {encoder!r}."
        )
    return _FrozenModule(encoder) if isinstance(encoder, loaded_class("torch.nn", "Module")) else encoder
