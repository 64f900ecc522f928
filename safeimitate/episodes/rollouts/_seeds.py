"""Randomness that depends on the episode alone, not on the process that runs it."""

import random
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio
_GLOBAL_GENERATORS = threading.RLock()


def reset_seeds(seed: int | None, count: int) -> list[int]:
    """The reset seeds of the first ``count`` episodes.

    They fit in 32 bits, which simulators built on ``RandomState`` require. Hashing each one would make
    large rollouts collide, so they are consecutive, and Fibonacci hashing spreads the starts: seeds less
    than 1,000 apart start over a million episodes apart.
    """
    if seed is None:
        seed = secrets.randbits(64)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer or None, got {seed!r}.")
    start = (int(seed) + 1) * _GOLDEN >> 32
    return [(start + index) % 2**32 for index in range(count)]


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Hold the global generators, which SB3's policies draw from, and put them back as they were.

    Threads take turns, since they would otherwise draw from each other's streams.
    """
    with _GLOBAL_GENERATORS:
        python, numpy = random.getstate(), np.random.get_state()
        torch = [(generator, generator.get_state()) for generator in _torch_generators()]
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            for generator, state in torch:
                generator.set_state(state)


def seed_episode(seed: int, env: Any, policy: Any) -> None:
    """Give every source of randomness but the environment's own a separate stream for this episode."""
    python, numpy, torch, space, own = np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(5).tolist()
    random.seed(python)
    np.random.seed(numpy)
    for generator in _torch_generators():
        generator.manual_seed(torch)
    policy.seed(own)
    env.action_space.seed(space)


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [] if torch is None else [torch.default_generator, *torch.cuda.default_generators]
