"""Images as a few features."""

from typing import Any


class ImageEncoder:
    pass


def fit_encoders(space: Any, observations: Any, encoder: Any, rng: Any) -> dict:
    return {}
