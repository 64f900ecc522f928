"""The commands that make a monitor."""

from pathlib import Path
from typing import Any, Literal

import click

import safeimitate as si
from safeimitate.cli import _options as options
from safeimitate.cli._command import CHECK_FAILED, Answer, command, working
from safeimitate.cli._describe import findings_data, monitor_data
from safeimitate.cli._outputs import check_output, forced, monitor_output

_FOR_ROLLOUTS = ("count", "policy", "deterministic", "max_steps", "seed", "jobs")


@command
@click.argument("demos", nargs=-1, required=True, type=options.EXISTING)
@options.writing
@options.environment("It gives the spaces, which are otherwise inferred.")
@options.fitting
@options.reading
def fit(
    demos: tuple[Path, ...], output: Path, env: str | None, probes: tuple[Path, ...], **rest: Any
) -> Answer:
    """Clone demonstrations and fit the signals.

    DEMOS are files or folders in any format that load_episodes reads.
    """
    from safeimitate.cli import _inputs as inputs

    check_output(output, demos + probes, "monitor")
    spaces = []
    if env is not None:
        with inputs.make(env) as made:
            spaces = [made.observation_space, made.action_space]
    episodes, noisy, settings = inputs.to_fit(demos, probes, **rest)
    monitor = si.SafetyMonitor(*spaces, **settings)
    with working("Fitting"):
        monitor.fit(episodes, noisy).save(output, force=forced())
    text = f"{monitor.fit_report}\nWrote {output}. It raises no alarm until you run safeimitate calibrate."
    return Answer(text, {"output": str(output), **monitor_data(monitor)})


@command
@options.monitor
@click.argument("recorded", metavar="[EPISODES]...", nargs=-1, type=options.EXISTING)
@options.rewriting
@options.level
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
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is not click.core.ParameterSource.DEFAULT
        if given and recorded and option.name in _FOR_ROLLOUTS:
            raise click.UsageError(f"{option.opts[0]} is for rollouts, and needs --env in place of EPISODES.")
        if given and not recorded and option.name in rest.keys() - {*_FOR_ROLLOUTS, "failed"}:
            raise click.UsageError(f"{option.opts[0]} is for files, and needs EPISODES in place of --env.")
    count, policy, deterministic, max_steps, seed, jobs = map(rest.pop, _FOR_ROLLOUTS)

    from safeimitate.cli import _inputs as inputs
    from safeimitate.report import choose_stretch

    output = monitor_output(monitor_path, recorded, output, in_place)
    monitor = si.SafetyMonitor.load(monitor_path)
    if env is None:
        episodes = inputs.read(recorded, rest)
        stretch = stretch or choose_stretch(episodes, alpha, confidence)
    else:
        if stretch is None:
            si.conformal.alarm_level(count, alpha, confidence, remedy="Raise --episodes")
        make, actor = inputs.maker(env, max_steps, monitor), inputs.policy(policy, deterministic, monitor)
        episodes = si.rollout(
            make, actor, count, seed=seed, failed=inputs.failure_rule(rest["failed"]), n_jobs=jobs
        )
    with working("Calibrating"):
        monitor.calibrate(episodes, alpha, confidence=confidence, stretch=stretch)
    monitor.save(output, force=forced())
    return Answer(f"{monitor.guarantee}\nWrote {output}.", {"output": str(output), **monitor_data(monitor)})


@command
@options.monitor
@options.recorded
@options.rewriting
@click.option("--fail-on-change", is_flag=True, help="Exit with 3 while a sudden change holds up updates.")
@options.reading
def update(
    monitor_path: Path,
    recorded: tuple[Path, ...],
    output: Path | None,
    in_place: bool,
    fail_on_change: bool,
    **reading: Any,
) -> Answer:
    """Let the alarm levels follow slow drift.

    EPISODES are later ones of the deployed policy, in recording order, such as a folder of recorded runs.
    Those that the monitor has seen are passed over, and faulty ones are left out.
    """
    from safeimitate.cli import _inputs as inputs

    output = monitor_output(monitor_path, recorded, output, in_place)
    monitor = inputs.calibrated(monitor_path)
    before, episodes = monitor.guarantee, inputs.read(recorded, reading, allow_nan=True)
    with working("Updating"):
        guarantee = monitor.update(episodes).guarantee
    monitor.save(output, force=forced())
    news = ["None of these episodes is new."]
    if guarantee is not before and guarantee.updates is not None:
        news = guarantee.updates.sentences("stretches" if guarantee.stretch else "episodes")
    text = "\n".join(filter(None, [*news, f"Wrote {output}. safeimitate info shows its whole guarantee."]))
    failed = fail_on_change and guarantee.updates is not None and guarantee.updates.holding
    return Answer(text, {"output": str(output), **monitor_data(monitor)}, CHECK_FAILED if failed else 0)


@command
@click.argument("logs", nargs=-1, required=True, type=options.EXISTING)
@options.writing
@click.option("--report", "page", type=options.NEW, help="An HTML page on the held-out episodes.")
@options.level
@click.option("--cross-fit", is_flag=True, help="For few episodes; proves only about twice --alpha.")
@click.option("--folds", type=click.IntRange(min=2), default=5, help="The folds in cross-fitting.")
@click.option(
    "--order",
    type=click.Choice(["auto", "random", "recorded"]),
    default="auto",
    help="'recorded' fits on the earliest episodes and holds out the latest; 'auto' is 'random', but holds "
    "out the latest if the logs drift.",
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
    stretch: int | None,
    cross_fit: bool,
    folds: int,
    order: Literal["auto", "random", "recorded"],
    held_out: int | None,
    probes: tuple[Path, ...],
    **rest: Any,
) -> Answer:
    """Split logs, fit, calibrate and check, with no environment.

    LOGS must come from the policy or person that will be guarded.
    """
    from safeimitate.cli import _inputs as inputs

    check_output(output, logs + probes, "monitor")
    if page is not None:
        if page.resolve() == output.resolve():
            raise click.UsageError("--report and --output name the same file.")
        check_output(page, logs + probes)
    episodes, noisy, settings = inputs.to_fit(logs, probes, **rest)
    with working("Fitting and calibrating"):
        result = si.from_logs(
            episodes,
            alpha,
            confidence=confidence,
            cross_fit=cross_fit,
            folds=folds,
            order=order,
            held_out=held_out,
            stretch=stretch,
            probes=noisy,
            **settings,
        )
    result.monitor.save(output, force=forced())
    if page is not None:
        result.write(page, force=forced())
    data = {
        "output": str(output),
        "report": page and str(page),
        **monitor_data(result.monitor),
        "order": result.order,
        "false_alarms": result.false_alarms,
        "fitted": result.fitted,
        "calibrated": result.calibrated,
        "held_out": findings_data(result.findings),
    }
    return Answer(f"{result}\nWrote {output}{f' and {page}' if page else ''}.", data)
