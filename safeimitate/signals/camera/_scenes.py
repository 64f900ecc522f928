"""What the camera signal learns: example pictures, a palette, and the spread of the features."""

from collections.abc import Sequence

import numpy as np

from safeimitate.models import Encoded
from safeimitate.signals.camera._pictures import BLACK, HUGE
from safeimitate.spaces import Camera as Place

EXAMPLES = 96
_CANDIDATES, _MOST_ROWS = 2000, 10_000
_RIDGE = 0.01  # of the mean variance


def feature_columns(camera: Place) -> np.ndarray:
    return np.append(camera.features, [camera.remainder] * (camera.remainder >= 0)).astype(np.int64)


def padded(arrays: Sequence[np.ndarray], shape: tuple[int, ...], dtype: type = float) -> np.ndarray:
    whole: np.ndarray = np.zeros((len(arrays), *shape), dtype)
    for place, array in zip(whole, arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return whole


def _pairs(episodes: Sequence[Encoded], columns: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """These columns at about so many evenly spaced steps, and their changes since the steps before."""
    stride, found = -(-sum(len(steps.observations) for _, steps in episodes) // most), []
    for index, (_, (rows, _, _)) in enumerate(episodes):
        at = np.arange(index % min(stride, len(rows)), len(rows), stride)
        found.append([rows[np.ix_(own, columns)] for own in (at, (at - 1).clip(0))])
    now, before = np.concatenate(found, axis=1)
    return now, now - before


def some_pictures(camera: Place, episodes: Sequence[Encoded]) -> np.ndarray:
    """Some, each in three channels and followed by its texture."""
    channels, cells = camera.shape[0], camera.shape[1] * camera.shape[2]
    columns = camera.picture + np.append(
        np.arange(3 * cells) % (channels * cells), channels * cells + np.arange(2)
    )
    return _pairs(episodes, columns, _CANDIDATES)[0]


def _spread_out(colours: np.ndarray, evenly: int) -> list[int]:
    """Of (n, 3, cells): so many ``evenly``, then those with the cell that is least like any chosen so far."""
    chosen = np.linspace(0, len(colours) - 1, evenly).astype(int).tolist()
    gaps = np.full((len(colours), colours.shape[2]), np.inf, np.float32)
    for index in range(EXAMPLES):
        if index == len(chosen):
            chosen.append(int(gaps.max(axis=1).argmax()))
        gaps = np.minimum(gaps, np.abs(colours - colours[chosen[index]]).sum(axis=1))
    return chosen


def choose_examples(pictures: np.ndarray, black: float, span: float) -> tuple[np.ndarray, np.ndarray]:
    """A camera's examples, and its palette."""
    levels = np.column_stack([(pictures[:, :-2] - black) / span, pictures[:, -2] / span, pictures[:, -1]])
    levels = levels.clip(-HUGE, HUGE).astype(np.float32)
    colours = levels[:, :-2].reshape(len(levels), 3, -1)
    chosen, cells = _spread_out(colours, EXAMPLES // 2), colours.transpose(0, 2, 1).reshape(-1, 3)
    cells = cells[np.unique(np.rint(64 * cells.clip(-4, 4)) @ [513.0**2, 513, 1], return_index=True)[1]]
    examples = np.vstack([levels[chosen].T, colours[chosen, 1].mean(axis=1).clip(0) + BLACK])
    return examples, cells[_spread_out(cells[..., None], 1)].T


def stacked(found: Sequence[tuple[np.ndarray, np.ndarray]], values: int) -> list[np.ndarray]:
    """All cameras' `choose_examples`."""
    sizes = enumerate((values + 1, 3))
    return [padded([own[k] for own in found], (size, EXAMPLES), np.float32) for k, size in sizes]


def _whitening(offsets: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For the Mahalanobis length of such ``offsets``, whose mean square is then about 1."""
    variances, axes = np.linalg.eigh((offsets / scale).T @ (offsets / scale) / len(offsets))
    variances = variances.clip(0) + _RIDGE * (variances.mean() or 1.0)
    return (axes / np.sqrt(len(scale) * variances)).T / scale


def feature_model(camera: Place, episodes: Sequence[Encoded]) -> tuple[np.ndarray, np.ndarray]:
    """The features' centre, and the whitening of them and of their changes."""
    rows, changes = _pairs(episodes, feature_columns(camera), _MOST_ROWS)
    count, centre, scale = len(camera.features), rows.mean(axis=0), rows.std(axis=0)
    scale[scale <= 1e-6 * np.abs(centre)] = np.inf  # a feature that never changes has no scale
    whitening = np.zeros((2, len(centre), len(centre)))
    for own, offsets in zip(whitening, (rows - centre, changes), strict=True):
        own[:count, :count] = _whitening(offsets[:, :count], scale[:count])
    if camera.remainder >= 0:  # it stands for hundreds of directions, and counts as much as the rest together
        left, total = np.square(rows[:, -1]).mean(), np.square(rows).mean(axis=0).sum()
        centre[-1], whitening[0, -1, -1] = 0.0, 1 / np.sqrt(left + 1e-3 * total or 1.0)
    return centre, whitening
