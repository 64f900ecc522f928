"""Which episodes may be ranked: those that nothing was learned from, each counted once."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from safeimitate.models import Encoded

_NO_SEED = -1
_FEWEST_REPEATED = 5


def fingerprint(encoded: Encoded) -> tuple[int, int]:
    """A hash of the content that survives a change of file format, and the reset seed."""
    episode, steps = encoded
    digest = hashlib.blake2b(digest_size=7)
    with np.errstate(over="ignore"):
        for values in (steps.observations[: len(episode)], steps.actions):
            digest.update(np.ascontiguousarray(values, "<f4").data)
    seed = _NO_SEED if episode.seed is None else episode.seed % 2**63
    return int.from_bytes(digest.digest(), "little"), seed


def check_fresh(prints: Sequence[tuple[int, int]], trained: np.ndarray) -> None:
    """Refuse episodes that were trained on, or that are given twice.

    In a deterministic task a fresh episode may equal an old one. It is known to be fresh by its reset seed
    or, where either has none, because the demonstrations already repeat themselves.
    """
    known = [(content, seed) for content, seed in trained.tolist()]
    exact, copies = set(known), Counter(content for content, _ in known)
    deterministic = 2 * sum(count for count in copies.values() if count > 1) >= len(known)
    seen: dict[tuple[int, int], int] = {}
    for index, (content, seed) in enumerate(prints):
        unseeded = seed == _NO_SEED or (content, _NO_SEED) in exact
        if (copies[content] == 1 and not deterministic) if unseeded else (content, seed) in exact:
            raise ValueError(
                f"Calibration episode {index} was trained on, so it looks more familiar than a new episode "
                "would. Calibrate on other episodes, such as si.rollout(env, policy, 300) with a new seed."
            )
        if seed != _NO_SEED and seen.setdefault((content, seed), index) != index:
            raise ValueError(
                f"Calibration episodes {seen[content, seed]} and {index} are the same rollout (reset seed "
                f"{seed}), and would count twice. Give each call of si.rollout() its own seed."
            )
    # Without seeds, copies look like a deterministic task's repeats. But chance does not repeat all alike.
    counts = list(Counter(prints).values())
    if len(counts) >= _FEWEST_REPEATED and min(counts) == max(counts) > 1:
        raise ValueError(
            f"Every calibration episode is given {counts[0]} times, and copies must not count as new "
            "episodes. Give each once."
        )
