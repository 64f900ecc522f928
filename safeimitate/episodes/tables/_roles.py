"""Which of a file's columns or arrays hold what: as the user said, or else by their usual names."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from .._names import listed, matching, natural, plain, select
from .._options import Options
from .._outcome import flag_kind
from .._task import task_rank
from ._commands import LIKE_ACTIONS, check_no_actions
from ._context import asked_extras, usual_extras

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
_SINGLE = {
    "episode": "episode_column",
    "step": "step_column",
    "rewards": "reward_column",
    "task": "task_column",
}
LABELS = {"fault", "faults", "faulty", "fault_onset", "label", "labels", "anomaly", "is_anomaly", "return"}
ENDINGS = ("terminated", "truncated", "done")
MARKS = (*ENDINGS, "lasts", "firsts")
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
        tasks: The names that may hold the task, the likeliest first. They keep their other role, if any.
        extras: The names that make up each of the policy's extras.
    """

    single: dict[str, str]
    families: dict[str, list[str]]
    rest: list[str]
    episode_keys: list[str]
    named: set[str]
    tasks: list[str]
    extras: dict[str, list[str]]

    @property
    def times(self) -> list[str]:
        """The names that suggest time, unless the user gave them another role."""
        names = [name for name in (*self.rest, *self.families["observations"]) if name not in self.named]
        return [name for name in names if _names_time(name)]

    @property
    def possible_sensors(self) -> list[str]:
        """The names left over that are neither outcomes nor annotations."""
        return [name for name in self.rest if not is_annotation(name)]

    def take_out(self, names: Collection[str]) -> None:
        """These have turned out to be tasks, and so are no sensors."""
        for group in self.rest, self.families["observations"]:
            group[:] = [name for name in group if name not in names]

    def check_actions(self, names: Sequence[str], options: Options, per_step: Callable[[str], bool]) -> None:
        """Refuse to guess whether a column like ``gripper_action`` or ``act_speed`` is an action."""
        if options.action_columns or not options.actions:
            return
        if not self.families["actions"]:
            swept = self.families["observations"] if "*" in options.observation_columns else []
            unclaimed = [name for name in (*self.possible_sensors, *swept) if name not in self.named]
            unclaimed = [name for name in unclaimed if not _names_time(name) and plain(name) not in COUNTERS]
            return check_no_actions(names, unclaimed, per_step, "rewards" in self.single)
        doubtful = [name for name in self.possible_sensors if LIKE_ACTIONS.fullmatch(plain(name))]
        if doubtful := [name for name in doubtful if "chunk" not in plain(name) and per_step(name)]:
            raise ValueError(
                f"{listed(doubtful)} could be part of the action, beside {listed(self.families['actions'])}. "
                "Name the actions with action_columns."
            )


def assign_roles(
    names: Sequence[str],
    options: Options,
    notes: Sequence[str] = (),
    is_vector: Callable[[str], bool] = lambda _: False,
) -> Roles:
    """Give each name its role: first as the user said, then by the usual names, unless it is in ``notes``."""
    single = {}
    for role, option in _SINGLE.items():
        if wanted := getattr(options, option):
            single[role], *others = matches = select(names, [wanted], option)
            if others:
                raise ValueError(f"{option} must name one column, but matches {listed(matches)}.")
    asked = {"actions": "action_columns", "observations": "observation_columns"}
    spelled = {name.strip().casefold() for name in (*options.action_columns, *options.observation_columns)}
    named = {name for name in names if name.casefold() in spelled}
    extras = _extras(names, options, {*single.values(), *named}, notes, is_vector)
    taken = {*single.values(), *named, *notes, *itertools.chain(*extras.values())}
    tasks = [single.pop("task")] if "task" in single else []
    if options.task_column is None:
        tasks = [name for name in names if task_rank(name) is not None and name not in named]
        tasks.sort(key=lambda name: task_rank(name) or 0)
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
        if not families[role] and (options.actions or not role.endswith("actions")):
            families[role] = _family(free, role)
        free = {name: spelling for name, spelling in free.items() if name not in families[role]}
    if both := [name for name in families["actions"] if name in families["observations"]]:
        raise ValueError(f"{listed(both)} cannot be both an action and a sensor. Name each column once.")
    if families["proposed_actions"] and not families["actions"]:
        raise ValueError(f"No actions found among {listed(names)}. Name them with action_columns.")
    return Roles(single, families, list(free), episode_keys, named, tasks, extras)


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


def _extras(
    names: Sequence[str],
    options: Options,
    taken: set[str],
    notes: Sequence[str],
    is_vector: Callable[[str], bool],
) -> dict[str, list[str]]:
    """The extras that the user named, and those with a usual name that is needed for nothing else."""
    asked = asked_extras(names, options, taken)
    if options.extra_columns is False:
        return asked
    patterns = [each for each in (*options.action_columns, *options.observation_columns) if each != "*"]
    wanted = {name for pattern in patterns for name in matching(names, pattern)}
    taken = {*taken, *wanted, *notes, *itertools.chain(*asked.values())}
    free = [name for name in names if name not in taken]
    acting = _family({name: plain(name) for name in free}, "actions")
    if len(acting) == 1 and options.actions and not options.action_columns:
        free.remove(acting[0])  # a lone action_chunk is the action
    usual = {extra: parts for extra, parts in usual_extras(free, is_vector).items() if extra not in asked}
    others = set(free).difference(*usual.values())
    # A log may have nothing else to observe than an embedding.
    observed = set(options.observation_columns) - {"*"} or any(map(_could_be_sensor, others))
    return usual | asked if observed else asked


def _could_be_sensor(name: str) -> bool:
    word = plain(name)
    other = word in COUNTERS or any(word in aliases.split() for aliases in _ALIASES.values())
    other = other or task_rank(name) is not None or re.fullmatch(_FAMILIES["actions"], word) is not None
    return not (other or is_annotation(name) or _names_time(name))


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
