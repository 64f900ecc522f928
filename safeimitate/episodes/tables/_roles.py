"""Which of a file's columns or arrays hold what: as the user said, or else by their usual names."""

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import Any

from .._options import Options

# The first name present wins.
_ALIASES = {
    "episode": "episode_index episode_id episode episodes episode_ids episode_idx episode_number episode_num "
    "episode_no ep ep_id eps_id trajectory_id traj_id trajectory traj demo_id demo trial_id trial run_id run",
    "step": "frame_index step timestep time_step step_index step_id frame",
    "rewards": "rewards reward rews rew next_reward",
    "terminated": "terminals terminated terminations terminal is_terminal",
    "truncated": "timeouts truncated truncations timeout",
    "done": "dones done next_done",
    "lasts": "episode_terminals is_last",
    "firsts": "episode_starts episode_start is_first",
    "ends": "episode_ends",
    "lengths": "episode_lengths traj_lengths lengths",
    "failed": "failed",
}
_FAMILIES = {
    "observations": re.compile(r"(obs|observations?)(_.*|\d+)?|states?(_?\d+)?"),
    "actions": re.compile(r"(acts?|actions?)(_.*|\d+)?"),
    "proposed_actions": re.compile(r"proposed_(acts?|actions?)(_.*|\d+)?"),
    "next_observations": re.compile(r"next_(obs|observations?|states?)(_.*|\d+)?"),
}
_WHOLE = re.compile("(next_|proposed_)?[a-z]+")  # such as "obs", against "obs_0"
_TIME = re.compile(
    r"((sim|wall|ros|unix|epoch|elapsed|utc)_?)?(t|time|time_?stamp|stamp|elapsed|date_?time|date|samples?)"
    r"(_?(s|secs?|seconds|[mμun]s|[mun]sec|(milli|micro|nano)(s|seconds)|min|minutes|utc|no|index|elapsed))?"
)
_ABOUT_A_FAMILY = re.compile(
    r".*_(next|prev|prob|probs|logp|mask|space|names|mean|std|dist_inputs|is_pad)(_?\d+)?"
)
_BOOKKEEPING = re.compile(  # the first choice is no name at all
    r"|unnamed_\d+|index|index_level_\d+|level_0|id|row|task_index|seed|date|datetime|(next|prev)_.*"
    r"|(is_)?success|(episode_)?returns?|infos?(_.*)?|" + _ALIASES["step"].replace(" ", "|")
)


@dataclasses.dataclass
class Roles:
    """Which of a file's columns or arrays hold what.

    Attributes:
        single: The name for each role that takes one column, such as ``"rewards"``.
        families: The names for each role that takes several, such as ``"actions"``.
        rest: The names left over.
        episode_keys: The names that together tell episodes apart, such as ``run`` and ``episode``.
        named: The observations and actions that the user named in full, and not by a pattern.
    """

    single: dict[str, str]
    families: dict[str, list[str]]
    rest: list[str]
    episode_keys: list[str]
    named: set[str]

    @property
    def times(self) -> list[str]:
        """The names that suggest time, unless the user gave them another role."""
        names = [name for name in (*self.rest, *self.families["observations"]) if name not in self.named]
        return [name for name in names if _names_time(name)]

    @property
    def possible_sensors(self) -> list[str]:
        """The names left over that are not known bookkeeping."""
        return [name for name in self.rest if not _is_bookkeeping(name)]


def assign_roles(names: Sequence[str], options: Options) -> Roles:
    """Give each name its role: first as the user said, then by the usual names."""
    single, families = {}, {}
    for role, option in (
        ("episode", "episode_column"),
        ("step", "step_column"),
        ("rewards", "reward_column"),
    ):
        if wanted := getattr(options, option):
            matches = select(names, wanted, option)
            if len(matches) > 1:
                raise ValueError(f"{option} must name one column, but matches {listed(matches)}.")
            single[role] = matches[0]
    patterns = {
        option: _patterns(getattr(options, option) or ())
        for option in ("action_columns", "observation_columns")
    }
    spelled = {pattern.strip().casefold() for wanted in patterns.values() for pattern in wanted}
    named = {
        name
        for option, wanted in patterns.items()
        for name in select(names, wanted, option)
        if name.casefold() in spelled
    }
    taken = {*single.values(), *named}
    free = {name: plain(name) for name in names if name not in taken}
    by_spelling = {spelling: name for name, spelling in reversed(free.items())}
    episode_keys = [single["episode"]] if "episode" in single else []
    for role, aliases in _ALIASES.items():
        found = [by_spelling[alias] for alias in aliases.split() if alias in by_spelling]
        if found and role not in single:
            single[role] = found[0]
            episode_keys += found if role == "episode" else []
            for name in found:
                del free[name]
    for role, option in (("actions", "action_columns"), ("observations", "observation_columns")):
        families[role] = _chosen(names, patterns[option], option, free) or _family(free, role)
        free = {name: spelling for name, spelling in free.items() if name not in families[role]}
    for role in ("proposed_actions", "next_observations"):
        families[role] = _family(free, role)
    taken = {name for family in families.values() for name in family}
    if not families["actions"]:
        raise ValueError(f"No actions found among {listed(names)}. Name them with action_columns.")
    return Roles(single, families, [name for name in free if name not in taken], episode_keys, named)


def could_be_temperature(name: str) -> bool:
    """Whether a name that suggests time is a capital T, with or without a suffix."""
    return name.startswith("T") and plain(name).partition("_")[0] == "t"


def describes_a_family(name: str) -> bool:
    """Whether a name is like ``action_prob`` or ``obs_mask``."""
    spelling = plain(name)
    related = any(family.fullmatch(spelling) for family in _FAMILIES.values())
    return related and bool(_ABOUT_A_FAMILY.fullmatch(spelling))


def names_actions(names: Sequence[str], options: Options) -> bool:
    """Whether these could be a log's column names."""
    if options.action_columns:
        return any(_matches(names, pattern) for pattern in _patterns(options.action_columns))
    return bool(_family({name: plain(name) for name in names}, "actions"))


def select(names: Sequence[str], wanted: str | Sequence[str], option: str) -> list[str]:
    """The names that match the user's names or patterns, in the user's order."""
    chosen = []
    for pattern in _patterns(wanted):
        matches = _matches(names, pattern)
        if not matches:
            raise ValueError(f"{option} names {pattern!r}, but the file has only {listed(names)}.")
        chosen += matches
    return list(dict.fromkeys(chosen))


@functools.lru_cache(2**14)
def plain(name: str) -> str:
    """A name without its capitals and punctuation: ``"Episode ID"`` gives ``"episode_id"``."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def comparable(given: Sequence[str], wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Two lists of names, without capitals and surrounding space unless they agree as they are."""
    if set(given) == set(wanted):
        return list(given), list(wanted)
    return [name.strip().casefold() for name in given], [name.strip().casefold() for name in wanted]


def natural(name: object) -> list[Any]:
    """A sort key that puts ``demo_2`` before ``demo_10``."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(name)))]


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(repr(name[:40]) for name in names[:20]) or "nothing"
    return shown if len(names) <= 20 else f"{shown} and {len(names) - 20} more"


def _names_time(name: str) -> bool:
    return bool(_TIME.fullmatch(plain(name))) and plain(name) not in ("ts", "tmin", "t_min")


def _is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain(name)))


def _chosen(names: Sequence[str], patterns: Sequence[str], option: str, free: dict[str, str]) -> list[str]:
    """Like `select`, but a pattern passes over the columns that have another role."""
    chosen: list[str] = []
    for pattern in patterns:
        matches = _matches(names, pattern)
        usable = [name for name in matches if name in free or name.casefold() == pattern.strip().casefold()]
        if pattern == "*":
            others = {*_family(free, "proposed_actions"), *filter(_is_bookkeeping, free)}
            if option == "action_columns":
                others |= set(filter(_names_time, free))
            usable = [name for name in usable if name not in others]
        if not usable and not set(matches) & set(chosen):
            raise ValueError(
                f"{option} {pattern!r} matches only {listed(matches)}, with other roles. Name them in full."
            )
        chosen += usable
    return list(dict.fromkeys(chosen))


def _patterns(wanted: str | Sequence[str]) -> Sequence[str]:
    return [wanted] if isinstance(wanted, str) else [str(pattern) for pattern in wanted]


def _matches(names: Sequence[str], pattern: str) -> list[str]:
    if pattern in names:
        return [pattern]
    wanted = pattern.strip().casefold()
    return [n for n in names if n.casefold() == wanted or fnmatch.fnmatchcase(n.casefold(), wanted)]


def _family(spellings: dict[str, str], role: str) -> list[str]:
    members = {
        name: spelling
        for name, spelling in spellings.items()
        if _FAMILIES[role].fullmatch(spelling) and not _ABOUT_A_FAMILY.fullmatch(spelling)
    }
    if any(not spelling.startswith("state") for spelling in members.values()):
        # Beside observations, "states" are the simulator's.
        members = {name: spelling for name, spelling in members.items() if not spelling.startswith("state")}
    whole = [name for name, spelling in members.items() if _WHOLE.fullmatch(spelling)]
    if whole:
        return whole[:1]
    numbered = len({spelling.rstrip("0123456789") for spelling in members.values()}) == 1
    return sorted(members, key=lambda name: natural(members[name])) if numbered else list(members)
