"""Groups of sensors that can each tell the action by themselves, so that one can be held against another."""

from collections.abc import Sequence

import numpy as np

MOST_GROUPS = 3
_MOST_BLOCKS = 128  # with more sensors than this, neighbours stay together


def _blocks(names: Sequence[str], owners: np.ndarray) -> tuple[np.ndarray, int]:
    """Each column's block, which is never split, and how many groups there are to be.

    The blocks are the observation's parts, such as "camera" in "camera[3]", or else its sensors.
    """
    parts = np.unique([names[owner].rpartition("[")[0] or names[owner] for owner in owners], False, True)[1]
    sensors = np.unique(owners, return_inverse=True)[1]
    modalities = 0 < parts.max() < sensors.max()
    blocks = parts if modalities else sensors
    count = blocks.max() + 1
    return blocks * min(count, _MOST_BLOCKS) // count, min(count, MOST_GROUPS if modalities else 2)


def _likeness(states: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """How far each column repeats each other, or its change, as a velocity does a position's."""
    both = np.concatenate([states, changes], axis=1)
    both -= both.mean(axis=0)
    both /= np.linalg.norm(both, axis=0) + 1e-9
    d = states.shape[1]
    level, change = np.split(np.abs(both[:, :d].T @ both), [d], axis=1)
    return np.maximum(level, np.maximum(change, change.T)) ** 4


def find_groups(
    names: Sequence[str], owners: np.ndarray, states: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """Each column's group, from 0. Blocks that are alike go to different groups: a greedy maximum cut."""
    blocks, count = _blocks(names, owners)
    leading = np.unique(blocks, return_index=True)[1]
    likeness = _likeness(states[:, leading], changes[:, leading]) + 1e-6  # in a tie, to the smallest group
    np.fill_diagonal(likeness, 0)
    groups, crowding = np.zeros(len(leading), np.int64), np.zeros((count, len(leading)))
    for block in np.argsort(-likeness.max(axis=1), kind="stable"):
        groups[block] = crowding[:, block].argmin()
        crowding[groups[block]] += likeness[block]
    return groups[blocks]
