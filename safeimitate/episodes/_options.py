"""What the user has said about a file."""

import dataclasses
from typing import Any, Literal

from ._episode import Episode, check_finite
from ._tree import all_finite

KEEP_NAN = "Repair the recording, or pass allow_nan=True to score it as it is."
COLUMNS = ("episode_column", "step_column", "reward_column", "observation_columns", "action_columns")
CONTEXT = ("task_column", "extra_columns", "actions")
TEXT = ("decimal", "encoding")


@dataclasses.dataclass(frozen=True)
class Options:
    """The reading options of :func:`load_episodes`.

    A file ``in_folder`` may be one episode. With ``has_predicate``, the user's ``failed`` sets the outcomes.
    ``extra_columns`` pairs an extra's name, or None for the columns' own, with patterns. ``actions`` is False
    if the user has said that there are none.
    """

    episode_column: str | Literal[False] | None = None
    observation_columns: tuple[str, ...] = ()
    action_columns: tuple[str, ...] = ()
    reward_column: str | None = None
    step_column: str | None = None
    allow_nan: bool = False
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    task_column: str | Literal[False] | None = None
    extra_columns: tuple[tuple[str | None, tuple[str, ...]], ...] | Literal[False] = ()
    actions: bool = True
    in_folder: bool = False
    has_predicate: bool = False

    def refuse(self, what: str, *names: str) -> None:
        """Refuse these options, which the reader of ``what`` cannot obey."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                name = "action_columns=False" if name == "actions" else name
                raise ValueError(f"{name} does not apply to {what}. Leave it out.")

    def screened(self, episodes: list[Episode], wholes: Any = None) -> list[Episode]:
        """``episodes``, unless they hold NaN that was not allowed.

        One pass over ``wholes``, the arrays that they were cut from, spares a search of each.
        """
        if not (self.allow_nan or (wholes is not None and all_finite(wholes))):
            check_finite(episodes, KEEP_NAN)
        return episodes
