"""The few directions in which a long vector, such as an embedding, mostly varies."""

import numpy as np

from safeimitate._compile import disjoint


def principal_axes(rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows' mean, and up to ``count`` orthonormal axes as float32 columns, the widest first."""
    from sklearn.utils.extmath import randomized_svd

    centre = rows.mean(axis=0)
    _, _, axes = randomized_svd(
        rows - centre, min(count, *rows.shape), n_iter=2, random_state=rng.integers(2**31)
    )
    return centre, np.ascontiguousarray(axes.T, np.float32)


@disjoint
def project(vector: np.ndarray, centre: np.ndarray, axes: np.ndarray, along: np.ndarray) -> float:
    """Write the centred vector's coordinates to ``along``, and return its squared length."""
    total = 0.0
    for k in range(len(along)):
        along[k] = 0.0
    for j in range(len(centre)):
        value = np.float32(vector[j] - centre[j])
        total += value * value  # type: ignore[assignment]
        for k in range(len(along)):
            along[k] += value * axes[j, k]
    return total
