"""Options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

EXISTING = click.Path(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW = click.Path(dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
COUNT, WHOLE = click.IntRange(min=1), click.IntRange(min=0)

# Those of `safeimitate.SIGNALS`, whose import would make --help slow.
SIGNALS = (
    "state",
    "action",
    "incongruence",
    "transition",
    "camera",
    "progress",
    "chunk",
    "embedding",
    "risk",
)
FORCED = "safeimitate.force"

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def episodes_to_run(default: int, meaning: str) -> Decorator:
    return click.option("--episodes", "-n", "count", type=COUNT, default=default, help=meaning)


monitor = click.argument("monitor_path", metavar="MONITOR", type=FILE)
recorded = click.argument("recorded", metavar="EPISODES...", nargs=-1, required=True, type=EXISTING)
force = click.option(
    "--force",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update({FORCED: value}),
    help="Let an output replace a monitor or episodes, though it is of another kind.",
)
failed = click.option(
    "--failed",
    metavar="RULE",
    help="Which episodes failed: 'terminated', 'not-terminated', or a predicate as module:attribute.  "
    "[default: what the data report]",
)
reading = _together(
    click.option("--episode-column", metavar="NAME", help="The column that tells episodes apart."),
    click.option("--episode-per-file", is_flag=True, help="Each file is one episode."),
    click.option(
        "--observation-columns", metavar="NAME", multiple=True, help="A name or pattern; repeat for more."
    ),
    click.option("--action-columns", metavar="NAME", multiple=True, help="Likewise for the actions."),
    click.option("--no-actions", is_flag=True, help="The logs hold sensors alone."),
    click.option("--extra-columns", metavar="NAME", multiple=True, help="Likewise for the policy's extras."),
    click.option("--no-extras", is_flag=True, help="No column is an extra, whatever its name."),
    click.option("--task-column", metavar="NAME", help="The column of task labels."),
    click.option("--no-tasks", is_flag=True, help="No column is a task label, whatever its name."),
    click.option("--reward-column", metavar="NAME", help="The column of rewards."),
    click.option("--step-column", metavar="NAME", help="The column to sort each episode's rows by."),
    click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark."),
    click.option("--encoding", default="utf-8-sig", help="The encoding of CSV or JSON lines."),
    failed,
)
fitting = _together(
    click.option("--ignore", metavar="SENSOR", multiple=True, help="A name or index; repeat for more."),
    click.option(
        "--signal",
        "signals",
        type=click.Choice(SIGNALS),
        multiple=True,
        help="Use only these signals; repeat for more.",
    ),
    click.option("--encoder", metavar="NAME", help="A pretrained image encoder: its name or its folder."),
    click.option(
        "--probes", type=EXISTING, multiple=True, help="Episodes with exploration noise, for the dynamics."
    ),
    click.option("--seed", type=WHOLE, default=0, help="Makes the monitor reproducible."),
)
level = _together(
    click.option("--alpha", type=SHARE, default=0.05, help="The false-alarm rate per episode."),
    click.option("--confidence", type=SHARE, help="Make the rate hold for this very calibration."),
    click.option(
        "--stretch",
        type=COUNT,
        help="Guarantee the rate per stretch of this many steps.  [default: chosen, for long recordings]",
    ),
)
writing = _together(
    click.option("--output", "-o", type=NEW, required=True, help="The monitor file to write."), force
)
rewriting = _together(
    click.option("--output", "-o", type=NEW, help="The monitor file to write."),
    force,
    click.option("--in-place", is_flag=True, help="Replace MONITOR instead."),
)


def environment(meaning: str, required: bool = False) -> Decorator:
    text = f"A Gymnasium ID, or a function that makes the environment as module:attribute. {meaning}"
    return click.option("--env", metavar="ID", required=required, help=text)


running = _together(
    click.option("--policy", metavar="NAME", help="The policy, as module:attribute.  [default: the clone]"),
    click.option("--deterministic/--stochastic", default=None, help="Passed to the policy's predict."),
    click.option("--max-steps", type=COUNT, help="A time limit for each episode."),
    click.option("--seed", type=WHOLE, help="Makes the episodes reproducible.  [default: a fresh one]"),
    click.option("--jobs", type=int, default=1, help="Worker processes; -1 uses every core."),
)
faults = _together(
    click.option(
        "--fault",
        "faults",
        metavar="FAULT",
        multiple=True,
        help="A built-in fault such as bias, all, or a wrapper as module:attribute[=severity]. Repeatable.",
    ),
    click.option(
        "--severity", type=click.Choice(["mild", "severe"]), default="severe", help="Of built-in faults."
    ),
)
