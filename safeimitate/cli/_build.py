"""The commands that make a monitor."""

from pathlib import Path
from typing import Any, Literal

import click

import safeimitate as si
from safeimitate.cli import _options as options
from safeimitate.cli._command import Answer, command, working
from safeimitate.cli._describe import findings_data, monitor_data
from safeimitate.cli._outputs import check_output, forced

_FOR_ROLLOUTS = ("count", "policy", "deterministic", "max_steps", "seed", "jobs")


@command
@click.argument("demos", nargs=-1, required=True, type=options.EXISTING)
@click.option("--output", "-o", type=options.NEW, required=True, help="The monitor file to write.")
@options.force
@options.environment("It gives the spaces, which are otherwise inferred.")
@options.fitting
@options.reading
def fit(
    demos: tuple[Path, ...],
    output: Path,
    env: str | None,
    ignore: tuple[str, ...],
    signals: tuple[str, ...],
    seed: int,
    **reading: Any,
) -> Answer:
    """Clone demonstrations and fit the signals.

    DEMOS are files or folders in any format that load_episodes reads.
    """
    from safeimitate.cli import _inputs as inputs

    check_output(output, demos, "monitor")
    spaces = []
    if env is not None:
        with inputs.make(env) as made:
            spaces = [made.observation_space, made.action_space]
    episodes = inputs.read(demos, reading)
    monitor = si.SafetyMonitor(
        *spaces, seed=seed, signals=signals or si.SIGNALS, ignore=inputs.sensors(ignore, episodes)
    )
    with working("Fitting"):
        monitor.fit(episodes).save(output, force=forced())
    text = f"{monitor.fit_report}\nWrote {output}. It raises no alarm until you run safeimitate calibrate."
    return Answer(text, {"output": str(output), **monitor_data(monitor)})


@command
@options.monitor
@click.argument("recorded", metavar="[EPISODES]...", nargs=-1, type=options.EXISTING)
@click.option("--output", "-o", type=options.NEW, help="The monitor file to write.")
@options.force
@click.option("--in-place", is_flag=True, help="Replace MONITOR instead.")
@options.level
@click.option("--stretch", type=options.COUNT, help="Promise the rate per stretch of this many steps.")
@options.environment("The policy is rolled out in it.")
@options.episodes_to_run(300, "How many episodes to roll out.")
@options.running
@options.reading
def calibrate(
    monitor_path: Path,
    recorded: tuple[Path, ...],
    output: Path | None,
    in_place: bool,
    alpha: float,
    confidence: float | None,
    stretch: int | None,
    env: str | None,
    **rest: Any,
) -> Answer:
    """Set the alarm level from nominal episodes.

    They must come from the policy that will be deployed: give recorded EPISODES that fit has not seen, or
    --env to roll out new ones.
    """
    if bool(recorded) == (env is not None):
        raise click.UsageError("Give either recorded EPISODES or --env.")
    if in_place == (output is not None):
        raise click.UsageError("Give either --output, or --in-place to replace MONITOR.")
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is not click.core.ParameterSource.DEFAULT
        if given and recorded and option.name in _FOR_ROLLOUTS:
            raise click.UsageError(f"{option.opts[0]} is for rollouts, and needs --env in place of EPISODES.")
        if given and not recorded and option.name in rest.keys() - {*_FOR_ROLLOUTS, "failed"}:
            raise click.UsageError(f"{option.opts[0]} is for files, and needs EPISODES in place of --env.")
    count, policy, deterministic, max_steps, seed, jobs = map(rest.pop, _FOR_ROLLOUTS)

    from safeimitate.cli import _inputs as inputs

    check_output(output or monitor_path, recorded if in_place else [monitor_path, *recorded], "monitor")
    monitor = si.SafetyMonitor.load(monitor_path)
    if env is None:
        episodes = inputs.read(recorded, rest)
    else:
        if stretch is None:
            si.conformal.alarm_level(count, alpha, confidence, remedy="Raise --episodes")
        make, actor = inputs.maker(env, max_steps, monitor), inputs.policy(policy, deterministic, monitor)
        episodes = si.rollout(
            make, actor, count, seed=seed, failed=inputs.failure_rule(rest["failed"]), n_jobs=jobs
        )
    output = output or monitor_path
    with working("Calibrating"):
        monitor.calibrate(episodes, alpha, confidence=confidence, stretch=stretch)
    monitor.save(output, force=forced())
    return Answer(f"{monitor.guarantee}\nWrote {output}.", {"output": str(output), **monitor_data(monitor)})


@command
@click.argument("logs", nargs=-1, required=True, type=options.EXISTING)
@click.option("--output", "-o", type=options.NEW, required=True, help="The monitor file to write.")
@options.force
@click.option("--report", "page", type=options.NEW, help="An HTML page on the held-out episodes.")
@options.level
@click.option("--cross-fit", is_flag=True, help="For few episodes; proves only about twice --alpha.")
@click.option("--folds", type=click.IntRange(min=2), default=5, help="The folds in cross-fitting.")
@click.option(
    "--order",
    type=click.Choice(["random", "recorded"]),
    default="random",
    help="'recorded' fits on the earliest episodes and holds out the latest.",
)
@click.option("--held-out", type=options.WHOLE, help="Episodes kept for the check.  [default: up to a fifth]")
@options.fitting
@options.reading
def from_logs(
    logs: tuple[Path, ...],
    output: Path,
    page: Path | None,
    alpha: float,
    confidence: float | None,
    cross_fit: bool,
    folds: int,
    order: Literal["random", "recorded"],
    held_out: int | None,
    ignore: tuple[str, ...],
    signals: tuple[str, ...],
    seed: int,
    **reading: Any,
) -> Answer:
    """Split logs, fit, calibrate and check, with no environment.

    LOGS must come from the policy or person that will be guarded.
    """
    from safeimitate.cli import _inputs as inputs

    check_output(output, logs, "monitor")
    if page is not None:
        if page.resolve() == output.resolve():
            raise click.UsageError("--report and --output name the same file.")
        check_output(page, logs)
    episodes = inputs.read(logs, reading)
    with working("Fitting and calibrating"):
        result = si.from_logs(
            episodes,
            alpha,
            confidence=confidence,
            cross_fit=cross_fit,
            folds=folds,
            order=order,
            held_out=held_out,
            seed=seed,
            ignore=inputs.sensors(ignore, episodes),
            signals=signals or si.SIGNALS,
        )
    result.monitor.save(output, force=forced())
    if page is not None:
        result.write(page, force=forced())
    data = {
        "output": str(output),
        "report": page and str(page),
        **monitor_data(result.monitor),
        "fitted": result.fitted,
        "calibrated": result.calibrated,
        "held_out": findings_data(result.findings),
    }
    return Answer(f"{result}\nWrote {output}{f' and {page}' if page else ''}.", data)
