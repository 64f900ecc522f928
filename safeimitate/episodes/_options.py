"""What the user has said about a file."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from ._episode import Episode, check_finite
from ._tree import all_finite

KEEP_NAN = "Repair the recording, or pass allow_nan=True to score it as it is."


@dataclasses.dataclass(frozen=True)
class Options:
    """The reading options of :func:`load_episodes`. A file ``in_folder`` may be one episode."""

    episode_column: str | Literal[False] | None = None
    observation_columns: str | Sequence[str] | None = None
    action_columns: str | Sequence[str] | None = None
    reward_column: str | None = None
    step_column: str | None = None
    allow_nan: bool = False
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    in_folder: bool = False

    def screened(self, episodes: list[Episode], wholes: Any = None) -> list[Episode]:
        """``episodes``, unless they hold NaN that was not allowed.

        One pass over ``wholes``, the arrays that they were cut from, spares a search of each.
        """
        if not (self.allow_nan or (wholes is not None and all_finite(wholes))):
            check_finite(episodes, KEEP_NAN)
        return episodes
