"""One row per monitor and episode: when the alarm came, and what that was worth."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from safeimitate.assurance.runs._conditions import NOMINAL
from safeimitate.assurance.runs._outcome import content_hash, failure_step, reported
from safeimitate.conformal import check_count
from safeimitate.episodes import Episode

if TYPE_CHECKING:
    import pandas as pd

#: The columns and their types. A measure is NaN in the episodes that it says nothing about.
COLUMNS = {
    "monitor": None,
    "fault": None,
    "episode": "int64",
    "seed": "Int64",
    "steps": "int64",
    "onset": "Int64",
    "faulty": "bool",
    "fault_sensor": "Int64",
    "failed": "boolean",
    "failure_step": "Int64",
    "alarm_step": "Int64",
    "cause": None,
    "sensor": "Int64",
    "false_alarm": "float64",
    "caught": "float64",
    "delay": "float64",
    "warned": "float64",
    "right_sensor": "float64",
    "auroc": "float64",
}
RESCUE_MEASURES = ("rescued", "rescuable", "spoiled")
OPTIONAL_MEASURES = ("failure_rate", *RESCUE_MEASURES, "intrusion")
#: Columns that are there only with tasks, repeated calibrations, a backup or safety actions.
OPTIONAL_COLUMNS = {"task_label": None, "calibration": "int64", **dict.fromkeys(OPTIONAL_MEASURES, "float64")}
HIGHEST_LEVEL = 0.5  # p-values above it are not kept
_OPENING = 5  # steps within which a fault that acts from the start should show

#: A monitor's name, and the number of its calibration if there are several.
Key = tuple[str, int | None]


class Judgement(NamedTuple):
    """What one monitor made of one episode."""

    alarm_step: int | None
    cause: Any
    sensor: Any
    statistic: np.ndarray
    falls: np.ndarray | None  # (2, k): the steps at which the p-value reaches a new low, and those lows


class Scored(NamedTuple):
    """All that the rows need of one episode."""

    facts: dict[str, Any]  # the columns that do not depend on a monitor
    scores: dict[Key, Judgement]
    intervened: bool
    handed_over: dict[int, bool]  # by the step at which a backup took over: whether the episode then failed
    opening: int | None  # a hash of the first observations, if no onset is reported


def check_monitors(monitors: Any, calibrated: bool = True) -> dict[str, Any]:
    """The monitors by name; a single one is called "monitor"."""
    named = dict(monitors) if isinstance(monitors, Mapping) else {"monitor": monitors}
    if not named:
        raise ValueError("monitors is empty. Pass a calibrated monitor, or a dict of them by name.")
    for name, monitor in named.items():
        if not isinstance(name, str) or not callable(getattr(monitor, "score", None)):
            raise ValueError(
                f"A monitor needs a name and a score(episode) method; {name!r} is a {type(monitor).__name__}."
            )
        if calibrated and not getattr(monitor, "is_calibrated", True):
            raise ValueError(f"The monitor {name!r} is not calibrated. Call its calibrate() first.")
    return named


def judge_episodes(
    conditions: Mapping[str, Sequence[Episode]], monitors: Any, *, within: int = 25, lead: int = 5
) -> "pd.DataFrame":
    """Score recorded episodes with every monitor, giving one row per monitor, condition and episode.

    Args:
        conditions: Unguarded episodes by the fault's name, and under "nominal" those with no fault.
        monitors: A calibrated monitor, or several by name. Anything serves whose ``score(episode)`` has
            ``alarm`` and ``statistic``, one entry per step, and optionally ``cause`` and ``sensor``.
        within: A fault is ``caught`` if the first alarm comes 0 to this many steps after its onset.
        lead: A failure is ``warned`` of if the first alarm comes at least this many steps before it.
    """
    if not isinstance(conditions, Mapping) or not all(
        isinstance(group, Sequence) and all(isinstance(episode, Episode) for episode in group)
        for group in conditions.values()
    ):
        raise ValueError("conditions must map 'nominal' and each fault's name to a list of Episode.")
    check_count("within", within)
    check_count("lead", lead)
    keyed: dict[Key, Any] = {(name, None): own for name, own in check_monitors(monitors).items()}
    order = sorted(conditions, key=lambda fault: fault != NOMINAL)
    scored = ((fault, [score(fault, keyed, episode) for episode in conditions[fault]]) for fault in order)
    return tabulate(scored, keyed, within, lead)[0]


def score(fault: str, monitors: Mapping[Key, Any], episode: Episode) -> Scored:
    """One episode of the condition ``fault``, as every monitor sees it."""
    distinct = {id(monitor): (name, monitor) for (name, _), monitor in monitors.items()}
    found = {identity: _judge(name, monitor, episode) for identity, (name, monitor) in distinct.items()}
    scores = {key: found[id(monitor)] for key, monitor in monitors.items()}
    opening = None
    if episode.seed is not None and len(episode) >= _OPENING and reported(episode, "fault_onset") is None:
        opening = content_hash(tuple(map(episode.observation, range(_OPENING))))
    return Scored(_facts(fault, episode), scores, episode.intervened, {}, opening)


def _check_onset(fault: str, episodes: Sequence[Scored], nominal: Set[int | None]) -> None:
    """Warn of a fault that never begins, or that counts from step 0 but opens as ``nominal`` episodes do."""
    if episodes and not any(each.facts["faulty"] for each in episodes):
        warnings.warn(
            f"Every episode ended before the fault {fault!r} began, so it is not measured. Give it an "
            "earlier onset.",
            stacklevel=4,
        )
    late = sum(each.opening is not None and each.opening in nominal for each in episodes)
    if 2 * late > len(episodes):
        warnings.warn(
            f"The fault {fault!r} reports no onset, so it counts from step 0, but {late} of its "
            f"{len(episodes)} episodes begin exactly as nominal ones do. If it starts later, have it put its "
            'first step in info["fault_onset"].',
            stacklevel=4,
        )


def tabulate(
    conditions: Iterable[tuple[str, Sequence[Scored]]], monitors: Iterable[Key], within: int, lead: int
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """The rows of conditions that come one at a time, the nominal one first, and the p-values' falls."""
    import pandas as pd

    facts: list[dict[str, Any]] = []
    kept: dict[Key, dict[str, list]] = {key: defaultdict(list) for key in monitors}
    references = dict.fromkeys(kept, np.empty(0))
    openings: set[int | None] = set()
    for fault, episodes in conditions:
        if fault == NOMINAL:
            openings = {each.opening for each in episodes}
        else:
            _check_onset(fault, episodes, openings)
        for index, each in enumerate(episodes):
            if each.intervened:
                raise ValueError(
                    f"A safety action intervened in episode {index} of {fault!r}, which hides what would "
                    "have happened. Evaluate without one, or use si.certify() for the guarded system."
                )
            facts.append(each.facts | {"episode": index})
        for key, columns in kept.items():
            if fault == NOMINAL:
                calm = [each.scores[key].statistic for each in episodes if not each.facts["failed"]]
                references[key] = np.sort(np.concatenate([np.empty(0), *calm]))
            for each in episodes:
                for name, value in _judged(each, each.scores[key], references[key]).items():
                    columns[name].append(value)
    found = {name: [row.get(name) for row in facts] * len(kept) for name in set().union(*facts)}
    for name in set().union(*kept.values()):
        found[name] = [value for columns in kept.values() for value in columns[name]]
    found["monitor"] = [name for name, _ in kept for _ in facts]
    if any(number is not None for _, number in kept):
        found["calibration"] = [number for _, number in kept for _ in facts]
    falls = {row: own for row, own in enumerate(found.pop("falls", ())) if own is not None}
    steps, lows = np.concatenate([np.empty((2, 0)), *falls.values()], axis=1)
    owners = np.repeat(np.array([*falls], int), [own.shape[1] for own in falls.values()])
    p_values = pd.DataFrame({"row": owners, "step": steps.astype(int), "p_value": lows})
    return measured(typed(found), within, lead), p_values


def typed(columns: Mapping[str, Sequence[Any]]) -> "pd.DataFrame":
    """Rows from these columns. Those of `COLUMNS` that are left out are unknown."""
    import pandas as pd

    unknown = [None] * len(columns["monitor"])
    kinds = COLUMNS | {name: kind for name, kind in OPTIONAL_COLUMNS.items() if name in columns}
    return pd.DataFrame(
        {name: pd.Series(columns.get(name, unknown), dtype=own) for name, own in kinds.items()}
    )


def measured(rows: "pd.DataFrame", within: int, lead: int) -> "pd.DataFrame":
    """The rows with the measures that follow from their ``alarm_step`` and ``sensor``."""
    first, onset, failure, named, culprit = (
        rows[name].to_numpy(float, na_value=np.nan)
        for name in ("alarm_step", "onset", "failure_step", "sensor", "fault_sensor")
    )
    failed, faulty = (rows[name].to_numpy(bool, na_value=False) for name in ("failed", "faulty"))
    nominal, delay = (rows["fault"] == NOMINAL).to_numpy(bool), first - onset
    timed = faulty & (delay >= 0)
    measures = {
        "false_alarm": (nominal & ~failed, first >= 0),
        "caught": (faulty, timed & (delay <= within)),
        "delay": (timed, delay),
        "warned": (failed & (faulty | nominal), first <= failure - lead),
        "right_sensor": (timed & ~np.isnan(culprit), named == culprit),
    }
    return rows.assign(**{name: np.where(among, own, np.nan) for name, (among, own) in measures.items()})


def _facts(fault: str, episode: Episode) -> dict[str, Any]:
    failed, onset = episode.failed, None
    if fault != NOMINAL:
        onset = reported(episode, "fault_onset") or 0
        check_count(f'info["fault_onset"] of {fault!r}', onset)
    return {
        "fault": fault,
        "seed": episode.seed,
        "steps": len(episode),
        "onset": onset,
        "faulty": onset is not None and onset < len(episode),
        "fault_sensor": None if onset is None else reported(episode, "fault_sensor"),
        "failed": failed,
        "failure_step": failure_step(episode) if failed else None,
    } | ({} if episode.task is None else {"task_label": episode.task})


def _judge(name: str, monitor: Any, episode: Episode) -> Judgement:
    trace, falls = monitor.score(episode), None
    alarm, statistic = np.asarray(trace.alarm, bool), np.fmin(np.asarray(trace.statistic, float), np.inf)
    if not alarm.shape == statistic.shape == (len(episode),):
        raise ValueError(
            f"The monitor {name!r} must give one alarm and one statistic for each of {len(episode)} steps, "
            f"got shapes {alarm.shape} and {statistic.shape}."
        )
    if (p_value := np.asarray(getattr(trace, "p_value", ()), float)).shape == alarm.shape:
        # A step that is not finite alarms at any level, and so shows a p-value no lower than the level.
        least = np.fmin.accumulate(np.where(alarm & (statistic == np.inf), 0.0, p_value))
        steps = np.flatnonzero((least < np.append(np.inf, least[:-1])) & (least <= HIGHEST_LEVEL))
        falls = np.array([steps, least[steps]])
    if not alarm[first := int(alarm.argmax())]:
        return Judgement(None, None, None, statistic, falls)
    return Judgement(first, getattr(trace, "cause", None), getattr(trace, "sensor", None), statistic, falls)


def _judged(episode: Scored, judgement: Judgement, reference: np.ndarray) -> dict[str, Any]:
    """The columns that depend on a monitor."""
    facts, columns = episode.facts, judgement._asdict()
    statistic, comparable = columns.pop("statistic"), facts["faulty"] and reference.size
    columns["auroc"] = _auroc(reference, statistic[facts["onset"] :]) if comparable else None
    if handed_over := episode.handed_over:
        fails = facts["failed"] if judgement.alarm_step is None else handed_over[judgement.alarm_step]
        columns |= rescue(facts, fails) | {"rescuable": rescue(facts, handed_over[0])["rescued"]}
    return columns


def counts(facts: Mapping[str, Any]) -> bool:
    """An episode that ends before its fault begins counts in no measure."""
    return facts["faulty"] or facts["fault"] == NOMINAL


def rescue(facts: Mapping[str, Any], fails: bool) -> dict[str, float]:
    """The measures of an intervention after which the episode with these ``facts`` ``fails`` or not."""
    return {
        "rescued": float(not fails) if counts(facts) and facts["failed"] else np.nan,
        "spoiled": float(fails) if counts(facts) and not facts["failed"] else np.nan,
    }


def _auroc(nominal: np.ndarray, faulty: np.ndarray) -> float:
    """The chance that a faulty step outscores one of the sorted nominal ones, with ties counting half."""
    below = np.searchsorted(nominal, faulty, "left") + np.searchsorted(nominal, faulty, "right")
    return float(below.sum() / len(faulty) / (2 * len(nominal)))
