"""Monitors against faults, in the user's own environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from safeimitate.assurance.evaluation._contenders import Contenders, least_levels
from safeimitate.assurance.evaluation._evaluation import Evaluation
from safeimitate.assurance.evaluation._guarded import Guarded
from safeimitate.assurance.evaluation._hand_over import as_backup, score_with_hand_overs
from safeimitate.assurance.evaluation._rows import Scored, score, tabulate
from safeimitate.assurance.runs._actions import Action, named_actions
from safeimitate.assurance.runs._checks import check_flag
from safeimitate.assurance.runs._conditions import NOMINAL, Conditions
from safeimitate.assurance.runs._fresh import drawn, fresh_streams
from safeimitate.assurance.runs._stacking import Wrap
from safeimitate.baselines import BaselineSet, RankedScore
from safeimitate.conformal import check_count
from safeimitate.episodes import Episode, as_task


def evaluate(
    env: Any,
    policy: Any,
    faults: Mapping[str, Wrap] | None,
    monitors: Any,
    episodes: int = 100,
    *,
    seed: int | None = None,
    failed: Callable[[Episode], Any] | None = None,
    baselines: str | Iterable[str] | BaselineSet = (),
    demos: Any = None,
    calibrations: int | None = None,
    calibration_episodes: int | None = None,
    alpha: float | None = None,
    backup: Any = None,
    on_alarm: Action | Sequence[Action] | Mapping[str, Action] = None,
    halt_is_safe: bool = False,
    task: str | int | None = None,
    within: int = 25,
    lead: int = 5,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Measure false alarms, caught faults, and the failures that are warned of or rescued.

    Each condition is run once, unguarded and on the same seeds, and every monitor scores the same episodes.
    With a ``backup`` they are then repeated up to each monitor's first alarm, where the backup takes over.

    Args:
        env: A Gymnasium environment, or a function that makes one.
        policy: The policy to watch.
        faults: By name, functions that wrap an environment. A fault may report ``info["fault_onset"]``
            (otherwise 0) and ``info["fault_sensor"]``.
        monitors: A calibrated monitor, or several by name. It may be None if there are ``baselines``.
        episodes: How many to run in each condition.
        seed: Repeats the result. Its episodes are not those of `rollout` with the same seed.
        failed: A predicate on the finished episode. By default, what ``info`` reports: see `Episode`.
        baselines: Names from `safeimitate.baselines`, or "faults" or "failures" for all of a kind. They train
            once, on ``demos`` and on rollouts of their own, and are then calibrated.
        demos: The monitors' demonstrations, for the baselines to learn from too.
        calibrations: Calibrate a copy of each monitor this many times, on fresh episodes that all share.
            The intervals then include the variance between calibrations. By default they are used as given.
        calibration_episodes: How many each calibration has. By default as many as the first monitor's had,
            or else 300.
        alpha: The false-alarm rate of every monitor. By default each keeps its own, and the baselines take
            the first one's, or else 0.05.
        backup: A policy to hand over to. It adds the measures ``rescued``, ``rescuable`` and ``spoiled``.
        on_alarm: A safety action, or several in a list or by name. Each guards the same seeds under each
            `SafetyMonitor`, which gives ``failure_rate``, ``rescued``, ``spoiled`` and ``intrusion``.
        halt_is_safe: Declare stopping safe. Otherwise an episode that ``on_alarm`` halts counts as a failure.
        task: The episodes' label, where the environment gives none: see `rollout`.
        within: A fault is caught if the first alarm comes 0 to this many steps after its onset.
        lead: A failure is warned of if the first alarm comes at least this many steps before it.
        n_jobs: joblib's worker count. The result is the same for any count.
        progress: Show a progress bar, on a terminal.
    """
    import pandas as pd
    from tqdm import tqdm

    conditions, seed = Conditions(env, faults), drawn(seed)
    check_count("episodes", episodes, 1)
    within, lead = check_count("within", within), check_count("lead", lead)
    check_flag("halt_is_safe", halt_is_safe)
    backup = None if backup is None else as_backup(backup, policy)
    actions = None if on_alarm is None else named_actions(on_alarm)
    contenders = Contenders(monitors, baselines, demos, calibrations, calibration_episodes, alpha, conditions)
    sizes = [episodes, *[contenders.size] * (1 + (calibrations or 1))]
    stream, *others = fresh_streams("evaluate", seed, sizes, contenders.given.values())
    options: dict[str, Any] = {"failed": failed, "task": task, "n_jobs": n_jobs, "progress": progress}
    bar = partial(tqdm, leave=False, disable=None if progress else True)

    record = partial(conditions.run, NOMINAL, policy, contenders.size, **options)
    keyed = contenders.calibrated([partial(record, seed=own) for own in others], bar)
    guarded = None if actions is None else Guarded(keyed, actions, bool(halt_is_safe))

    def scored(name: str) -> list[Scored]:
        run = partial(conditions.run, name, policy, episodes, seed=stream, **options)
        if backup is None:
            found = run(digest=partial(score, name, keyed))
        else:
            found = score_with_hand_overs(run, name, keyed, backup, failed, as_task(task))
        if guarded is not None:
            guarded.add(run, [each.facts for each in found])
        return found

    names = bar([NOMINAL, *conditions.faults], "Evaluate")
    rows, p_values = tabulate(((name, scored(name)) for name in names), keyed, within, lead)
    least = least_levels(keyed, set(rows["monitor"].iloc[p_values["row"].unique()]))
    plain = {name for (name, _), own in keyed.items() if isinstance(own, RankedScore)}
    rows.loc[rows["monitor"].isin(plain), "right_sensor"] = float("nan")  # they never name one
    if guarded is not None:
        rows = pd.concat([rows, guarded.rows()], ignore_index=True)
    return Evaluation(rows, within, lead, seed, p_values, least)
