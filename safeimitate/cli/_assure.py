"""The commands that test a monitor in an environment."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import safeimitate as si
from safeimitate.cli import _options as options
from safeimitate.cli._command import CHECK_FAILED, Answer, command
from safeimitate.cli._outputs import check_output, forced

_PASSED_ON = ("within", "baselines", "calibrations", "calibration_episodes", "alpha", "halt_is_safe")
_NEEDS = {
    "rescued": ("--backup", "--on-alarm"),
    "spoiled": ("--backup", "--on-alarm"),
    "failure_rate": ("--on-alarm",),
    "intrusion": ("--on-alarm",),
}
_TESTABLE = ("false_alarm", "caught", "warned", "right_sensor", "auroc", *_NEEDS)


def _trial(
    monitors: Sequence["si.SafetyMonitor"],
    env: str,
    faults: tuple[str, ...],
    severity: str,
    policy: str | None,
    deterministic: bool | None,
    max_steps: int | None,
    failed: str | None,
    seed: int | None,
    jobs: int,
) -> dict[str, Any]:
    """The arguments that `evaluate` and `certify` share. The clone is the first monitor's."""
    from safeimitate.cli import _conditions as conditions
    from safeimitate.cli import _inputs as inputs

    make, *_ = (inputs.maker(env, max_steps, monitor) for monitor in monitors)
    return {
        "env": make,
        "policy": inputs.policy(policy, deterministic, monitors[0]),
        "faults": conditions.faults(faults, severity, make),
        "failed": inputs.failure_rule(failed),
        "seed": seed,
        "n_jobs": jobs,
    }


def _monitors(words: Sequence[str], recalibrated: bool) -> dict[str, Any]:
    """By name: a file's, or its whole path if two files have the same."""
    from safeimitate.cli._inputs import NAME, calibrated, named

    found: dict[str, Any] = {}
    names, load = [Path(word).name for word in words], si.SafetyMonitor.load if recalibrated else calibrated
    for word, name in zip(words, names, strict=True):
        if os.path.exists(word) or not NAME.fullmatch(word):
            path = options.FILE.convert(word, None, None)
            own = {name if names.count(name) == 1 else word: load(Path(os.fsdecode(path)))}
        else:
            given = named(word, "MONITOR")
            own = dict(given) if isinstance(given, Mapping) else {word.partition(":")[2]: given}
        if twice := own.keys() & found.keys():
            raise ValueError(f"Two monitors are called {twice.pop()!r}. Give each once.")
        found |= own
    return found


def _on_alarm(purpose: str, required: bool = False) -> options.Decorator:
    return click.option(
        "--on-alarm",
        metavar="ACTION",
        multiple=True,
        required=required,
        help="none, halt, hold, project, recover, fallback=module:attribute, or a safety action as "
        f"module:attribute. Repeat it to {purpose} several.",
    )


_halt_is_safe = click.option(
    "--halt-is-safe", is_flag=True, help="Otherwise a halted episode counts as a failure."
)


@command
@click.argument("words", metavar="MONITOR...", nargs=-1, required=True)
@options.environment("", required=True)
@options.faults
@options.episodes_to_run(100, "Episodes in each condition.")
@click.option("--within", type=options.WHOLE, default=25, help="Steps after onset in which to catch a fault.")
@click.option(
    "--baseline",
    "baselines",
    metavar="NAME",
    multiple=True,
    help="A baseline such as pedm, or all for faults or for failures by those words. Repeatable.",
)
@click.option("--demos", type=options.EXISTING, multiple=True, help="Demonstrations, for the baselines.")
@click.option("--calibrations", type=options.COUNT, help="Calibrate anew this many times, on fresh episodes.")
@click.option(
    "--calibration-episodes",
    type=options.COUNT,
    help="Episodes in each calibration.  [default: as many as the first monitor's had]",
)
@click.option("--alpha", type=options.SHARE, help="The false-alarm rate of all.  [default: each one's own]")
@click.option(
    "--sweep",
    "alphas",
    metavar="ALPHA",
    type=click.FloatRange(0, 0.5, min_open=True),
    multiple=True,
    help="Also report at this level; repeat for more.",
)
@click.option(
    "--compare",
    "measures",
    type=click.Choice(_TESTABLE),
    metavar="MEASURE",
    multiple=True,
    help="Test the first monitor against each other one in this. Repeatable.  [default: caught]",
)
@click.option("--all-pairs", is_flag=True, help="Test every monitor against every other.")
@click.option("--by-fault", is_flag=True, help="Test, and fill .md and .tex tables, for each fault.")
@click.option(
    "--backup", metavar="MODULE:ATTRIBUTE", help="A policy that takes over at the alarm, to count rescues."
)
@_on_alarm("compare")
@_halt_is_safe
@click.option(
    "--output",
    "-o",
    "outputs",
    type=options.NEW,
    multiple=True,
    help="Save as .csv or .json, tables as .md or .tex, or a plot as .png, .svg or .pdf. Repeatable.",
)
@click.option("--rows", is_flag=True, help="Save each episode's row too, or in a .csv file instead.")
@options.force
@options.running
@options.failed
def evaluate(
    words: tuple[str, ...],
    count: int,
    demos: tuple[Path, ...],
    alphas: tuple[float, ...],
    measures: tuple[str, ...],
    all_pairs: bool,
    by_fault: bool,
    backup: str | None,
    on_alarm: tuple[str, ...],
    outputs: tuple[Path, ...],
    rows: bool,
    **trial: Any,
) -> Answer:
    """Measure and compare monitors, baselines and safety actions in an environment.

    A MONITOR is a file, or module:attribute for one with a signal of your own, or for a dict of monitors.
    """
    from safeimitate.cli._conditions import safety_actions
    from safeimitate.cli._inputs import named_policy

    for output in outputs:
        si.Evaluation.check_suffix(output)
        check_output(output, [*map(Path, words), *demos])
    for measure in measures:
        needed = _NEEDS.get(measure, ())
        if needed and not any({"--backup": backup, "--on-alarm": on_alarm}[option] for option in needed):
            raise click.UsageError(f"--compare {measure} needs {' or '.join(needed)}.")
    given: dict[str, Any] = {name: trial.pop(name) for name in _PASSED_ON}
    given |= {"monitors": _monitors(words, bool(given["calibrations"])), "episodes": count}
    if not (own := [each for each in given["monitors"].values() if isinstance(each, si.SafetyMonitor)]):
        raise ValueError("At least one MONITOR must be a SafetyMonitor.")
    if backup is not None:
        given["backup"] = named_policy(backup, "--backup", trial["deterministic"])
    given["on_alarm"] = safety_actions(on_alarm, trial["deterministic"], trial["policy"]) or None
    given["demos"] = [episode for path in demos for episode in si.load_episodes(path)] or None
    result = si.evaluate(**given, **_trial(own, **trial))

    pairs = result.compare(measures or None, all_pairs=all_pairs, by=["fault"] * by_fault)
    more = {"pairs": pairs} | (_sweep(result, alphas) if alphas else {})
    first = result.table if by_fault or len(result.overall) == 1 else result.overall
    saving: dict[str, Any] = {"rows": rows, "tables": [first, *more.values()], "force": forced()}
    if alphas:
        saving["alphas"] = alphas
    for output in outputs:
        result.save(output, **saving)
    tables = {"table": result.table, **more}
    data: dict[str, Any] = {"within": result.within, "lead": result.lead, "seed": result.seed}
    data |= {name: own.to_dict("records") for name, own in tables.items()}
    return Answer(result.to_text(*tables.values()), data)


def _sweep(result: "si.Evaluation", alphas: Sequence[float]) -> dict[str, Any]:
    """A level out of reach must not lose the results of a long run."""
    try:
        return {"sweep": result.sweep(alphas)}
    except ValueError as error:
        warnings.warn(f"There is no sweep. {error}", stacklevel=1)
        return {}


def _mix(words: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {word.rpartition("=")[0]: float(word.rpartition("=")[2]) for word in words} or None
    except ValueError:
        raise click.UsageError(f"--mix takes FAULT=PROBABILITY, got {' '.join(words)}.") from None


@command
@options.monitor
@options.environment("", required=True)
@_on_alarm("choose among", required=True)
@options.faults
@click.option(
    "--mix", metavar="FAULT=P", multiple=True, help="A fault's probability.  [default: as likely as none]"
)
@options.episodes_to_run(300, "Episodes for each candidate.")
@click.option(
    "--target", type=options.SHARE, help="The failure rate to certify. Exit with 3 if it is not met."
)
@click.option("--confidence", type=options.SHARE, default=0.95, help="The chance that the bound is right.")
@click.option(
    "--level", "levels", type=options.SHARE, multiple=True, help="An alarm level to try; repeat for more."
)
@_halt_is_safe
@click.option("--output", "-o", type=options.NEW, help="Save the certificate as JSON.")
@options.force
@options.running
@options.failed
def certify(
    monitor_path: Path,
    on_alarm: tuple[str, ...],
    mix: tuple[str, ...],
    count: int,
    target: float | None,
    confidence: float,
    levels: tuple[float, ...],
    halt_is_safe: bool,
    output: Path | None,
    **trial: Any,
) -> Answer:
    """Bound the guarded system's failure rate, from fresh episodes.

    Failure is what --failed says, or else what the environment reports.
    """
    from safeimitate.cli._conditions import safety_actions
    from safeimitate.cli._inputs import calibrated

    shares, actions = _mix(mix), safety_actions(on_alarm, trial["deterministic"], trial["policy"])
    if output is not None:
        check_output(output, [monitor_path])
    monitor = calibrated(monitor_path)
    result = si.certify(
        monitor=monitor,
        on_alarm=actions,
        episodes=count,
        mix=shares,
        confidence=confidence,
        target=target,
        levels=levels or None,
        halt_is_safe=halt_is_safe,
        **_trial([monitor], **trial),
    )
    if output is not None:
        result.save(output, force=forced())
    chosen = result.chosen and dataclasses.asdict(result.chosen)
    data = {"bound": result.bound, "chosen": chosen, "text": repr(result), **dataclasses.asdict(result)}
    return Answer(repr(result), data, 0 if result else CHECK_FAILED)
