"""Which of a file's columns or arrays hold what: as the user said, or else by their usual names."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from .._names import listed, matching, natural, plain, select
from .._options import Options
from .._outcome import flag_kind

# The first name present wins.
_ALIASES = {
    "episode": "episode_index episode_id episode episodes episode_ids episode_idx episode_number episode_num "
    "episode_no ep ep_id eps_id trajectory_id traj_id trajectory traj demo_id demo trial_id trial run_id run",
    "step": "frame_index step timestep time_step step_index step_id frame",
    "rewards": "rewards reward rews rew next_reward",
    "terminated": "terminals terminated terminations terminal is_terminal",
    "truncated": "timeouts truncated truncations timeout next_truncated",
    "done": "dones done next_done",
    "lasts": "episode_terminals is_last",
    "firsts": "episode_starts episode_start is_first",
    "ends": "episode_ends",
    "lengths": "episode_lengths traj_lengths lengths",
}
_FAMILIES = {
    "actions": r"actions?(_.*|\d+)?|acts?(_?\d+)?",
    "observations": r"(obs|observations?)(_.*|\d+)?|states?(_?\d+)?",
    "proposed_actions": r"proposed_(acts?|actions?)(_.*|\d+)?",
    "next_observations": r"next_(obs|observations?|states?)(_.*|\d+)?",
}
_TIME = re.compile(
    r"((sim|wall|ros|unix|epoch|elapsed|utc)_?)?(t|time|time_?stamp|stamp|elapsed|date_?time|date|samples?)"
    r"(_?(s|secs?|seconds|[mμun]s|[mun]sec|(milli|micro|nano)(s|seconds)|min|minutes|utc|no|index|elapsed))?"
)
_ANNOTATION = re.compile(  # the first choice is no name at all
    r"|unnamed_\d+|index_level_\d+|episode_(returns?|lengths?)|returns|advantages?|log_probs?|discounts?"
    r"|rew(ard)?s?|(infos?|complementary_info|metadata)(_.*)?|compress_len"
    r"|(next|prev|proposed|processed)_(obs|act|observation|action)s?(_.*|\d+)?"
    r"|(obs|act|observation|action)s?_(.*_)?(next|prev|mask|space|names|is_pad)(_?\d+)?"
    r"|act(ion)?s?_(abs|dict_.*|(.*_)?(probs?|logp|mean|std|dist_inputs)(_?\d+)?)|base_action_t265"
)
ENDINGS = ("terminated", "truncated", "done")
COUNTERS = {"id", "index", "row", "level_0", "seed", "task_index", "task_id", *_ALIASES["step"].split()}
"""Names of bookkeeping that a sensor may have too, as the current Id of a motor does."""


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
        """The names left over that are neither outcomes nor annotations."""
        return [name for name in self.rest if not is_annotation(name)]

    def check_actions(self, options: Options, per_step: Callable[[str], bool]) -> None:
        """Refuse to guess whether a column like ``gripper_action`` or ``act_speed`` is an action."""
        like_actions = re.compile(r"acts?(_.*|\d+)|(?!last_|previous_)(.*_)?actions?(_.*|\d+)?")
        doubtful = [name for name in self.possible_sensors if like_actions.fullmatch(plain(name))]
        if not options.action_columns and (doubtful := list(filter(per_step, doubtful))):
            raise ValueError(
                f"{listed(doubtful)} could be part of the action, beside {listed(self.families['actions'])}. "
                "Name the actions with action_columns."
            )


def assign_roles(names: Sequence[str], options: Options, notes: Sequence[str] = ()) -> Roles:
    """Give each name its role: first as the user said, then by the usual names, unless it is in ``notes``."""
    single = {}
    for role, option in ("episode", "episode_column"), ("step", "step_column"), ("rewards", "reward_column"):
        if wanted := getattr(options, option):
            single[role], *others = matches = select(names, [wanted], option)
            if others:
                raise ValueError(f"{option} must name one column, but matches {listed(matches)}.")
    asked = {"actions": "action_columns", "observations": "observation_columns"}
    spelled = {name.strip().casefold() for name in (*options.action_columns, *options.observation_columns)}
    named = {name for name in names if name.casefold() in spelled}
    taken = {*single.values(), *named, *notes}
    free = {name: plain(name) for name in names if name not in taken}
    by_spelling = {spelling: name for name, spelling in reversed(free.items())}
    episode_keys = [single["episode"]] if "episode" in single else []
    for role, aliases in _ALIASES.items():
        found = [by_spelling[alias] for alias in aliases.split() if alias in by_spelling]
        if found and role not in single:
            single[role] = found[0]
            episode_keys += found if role == "episode" else []
            for name in found[:1] if role in ("step", "rewards") else found:
                del free[name]
    families = {}
    for role in _FAMILIES:
        families[role] = _chosen(names, options, asked[role], free) if role in asked else []
        families[role] = families[role] or _family(free, role)
        free = {name: spelling for name, spelling in free.items() if name not in families[role]}
    if both := [name for name in families["actions"] if name in families["observations"]]:
        raise ValueError(f"{listed(both)} cannot be both an action and a sensor. Name each column once.")
    if not families["actions"]:
        raise ValueError(f"No actions found among {listed(names)}. Name them with action_columns.")
    return Roles(single, families, list(free), episode_keys, named)


def as_flags(values: np.ndarray, name: str) -> np.ndarray:
    """Booleans from flags that may be floats. A blank is False."""
    if values.dtype != bool and not ((values == 0) | (values == 1) | (values != values)).all():
        raise ValueError(f"{name} must hold only 0 and 1. Name a sensor among the observation_columns.")
    return values == 1


def could_be_temperature(name: str) -> bool:
    """Whether a name that suggests time is a capital T, with or without a suffix."""
    return name.startswith("T") and plain(name).partition("_")[0] == "t"


def is_annotation(name: str) -> bool:
    """Whether a name is that of an outcome, or of something said about a step, as ``action_prob`` is."""
    return bool(flag_kind(name) or _ANNOTATION.fullmatch(plain(name)))


def names_actions(names: Sequence[str], options: Options) -> bool:
    """Whether these could be a log's column names."""
    if options.action_columns:
        return any(matching(names, pattern) for pattern in options.action_columns)
    return any(re.fullmatch(_FAMILIES["actions"], plain(name)) for name in names)


def _names_time(name: str) -> bool:
    return bool(_TIME.fullmatch(plain(name))) and plain(name) not in ("ts", "tmin", "t_min")


def _chosen(names: Sequence[str], options: Options, option: str, free: dict[str, str]) -> list[str]:
    """Like `select`, but a pattern passes over outcomes and the columns that have another role."""
    chosen: list[str] = []
    for pattern in getattr(options, option):
        matches = select(names, [pattern], option)
        usable = [name for name in matches if name in free and not flag_kind(name)]
        if pattern == "*":
            usable = [name for name in usable if not is_annotation(name)]
            if option == "action_columns":
                usable = [name for name in usable if not (_names_time(name) or free[name] in COUNTERS)]
        usable += [name for name in matches if name.casefold() == pattern.strip().casefold()]
        if not usable and not set(matches) & set(chosen):
            raise ValueError(
                f"{option} {pattern!r} matches only {listed(matches)}, with other roles. Name them in full."
            )
        chosen += usable
    return list(dict.fromkeys(chosen))


def _family(spellings: dict[str, str], role: str) -> list[str]:
    members = {name: each for name, each in spellings.items() if re.fullmatch(_FAMILIES[role], each)}
    if role in ("actions", "observations"):  # what stands in a group, as obs/mask does, belongs to it
        members = {name: each for name, each in members.items() if "/" in name or not is_annotation(name)}
    # Beside observations, "states" are the simulator's.
    members = {name: each for name, each in members.items() if not each.startswith("state")} or members
    if whole := [name for name, each in members.items() if re.fullmatch("(next_|proposed_)?[a-z]+", each)]:
        return whole[:1] + ["base_action"] * (role == "actions" and "base_action" in spellings)  # ALOHA's
    numbered = len({spelling.rstrip("0123456789") for spelling in members.values()}) == 1
    return sorted(members, key=lambda name: natural(members[name])) if numbered else list(members)
