"""Plain novelty detection: an isolation forest and nearest neighbours."""

import numpy as np
from scipy.spatial import KDTree

from safeimitate.baselines._base import FaultMethod, Steps, Units, transitions
from safeimitate.detectors import IsolationForest

_TREE_COLUMNS = 10  # with more, a matrix product beats a k-d tree
_REFERENCE_ROWS = 16_000  # for the matrix product


class Forests(FaultMethod):
    """An isolation forest on the state, and one on the state and the proposed action."""

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        steps = Steps(*map(np.concatenate, zip(*demonstrations, *rollouts, strict=True)))
        self._forests = [IsolationForest(seed=self.seed).fit(rows) for rows in (steps.states, steps.rows)]

    def _score(self, steps: Steps) -> np.ndarray:
        plain, with_action = self._forests
        return np.stack([plain.anomaly_score(steps.states), with_action.anomaly_score(steps.rows)])


class _Nearest:
    """The Euclidean distance to the nearest reference row."""

    def __init__(self, rows: np.ndarray, seed: int) -> None:
        self._tree = KDTree(rows) if rows.shape[1] <= _TREE_COLUMNS else None
        self._rows = np.random.default_rng(seed).permutation(rows)[:_REFERENCE_ROWS]
        # The nearest r maximises x·r − |r|²/2.
        self._augmented = np.vstack([self._rows.T, -0.5 * np.square(self._rows).sum(axis=1)])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._tree is not None:
            return self._tree.query(rows)[0]
        nearest = (np.pad(rows, ((0, 0), (0, 1)), constant_values=1) @ self._augmented).argmax(axis=1)
        return np.linalg.norm(rows - self._rows[nearest], axis=1)


class NearestState(FaultMethod):
    """The distance to the nearest nominal state. `NearestTransition` is the one that sees actions."""

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        self._nearest = _Nearest(
            np.concatenate([steps.states for steps in demonstrations + rollouts]), self.seed
        )

    def _score(self, steps: Steps) -> np.ndarray:
        return self._nearest(steps.states)


class NearestTransition(FaultMethod):
    """The distance to the nearest nominal (state, action, next state).

    The next state enters as the standardised change: as it stands it would nearly repeat the state.
    """

    shortest = 2

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        causes, changes = transitions(demonstrations + rollouts)
        self._change_units = Units(changes)
        self._nearest = _Nearest(np.hstack([causes, self._change_units(changes)]), self.seed)

    def _score(self, steps: Steps) -> np.ndarray:
        causes, changes = transitions([steps])
        return np.append(0.0, self._nearest(np.hstack([causes, self._change_units(changes)])))
