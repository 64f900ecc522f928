"""The migration of monitors from format version 3 to version 4, under which they give the same verdicts."""

import numpy as np

from safeimitate.storage._arrays import Arrays

_NEVER = np.array(2.0**62)


def migrate(header: dict, arrays: Arrays) -> tuple[dict, dict[str, np.ndarray]]:
    """No height counts as gross."""
    added = {f"scorer{index}.statistic.ranking.gross": _NEVER for index in range(header["scorers"])}
    return header, {**arrays, **added}
