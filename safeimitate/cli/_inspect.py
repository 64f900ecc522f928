"""The commands that look at files."""

from pathlib import Path
from typing import Any

import click

import safeimitate as si
from safeimitate.cli import _options as options
from safeimitate.cli._command import CHECK_FAILED, Answer, command, working
from safeimitate.cli._describe import columns, findings_data, monitor_data, tally
from safeimitate.cli._outputs import check_output, forced

_fail_on_alarm = click.option("--fail-on-alarm", is_flag=True, help="Exit with 3 if any episode alarms.")


@command
@options.monitor
@options.recorded
@_fail_on_alarm
@click.option("--traces", is_flag=True, help="With --json, add the values at every step.")
@options.reading
def score(
    monitor_path: Path, recorded: tuple[Path, ...], fail_on_alarm: bool, traces: bool, **reading: Any
) -> Answer:
    """List the alarms in recorded episodes.

    The verdicts are those that a live run would have given. The episodes may hold NaN, which alarms.
    """
    from safeimitate.cli import _inputs as inputs
    from safeimitate.report import score_all

    monitor = inputs.calibrated(monitor_path)
    episodes = inputs.read(recorded, reading, allow_nan=True)
    findings, values = [], []
    for found, trace in score_all(monitor, dict(enumerate(episodes))):
        findings.append(found)
        if traces:
            values.append(
                {name: getattr(trace, name) for name in ("alarm", "p_value", "statistic", "signals")}
            )
    data = findings_data(findings)
    for entry, each in zip(data["episodes"], values, strict=False):
        entry["trace"] = each
    header = ("episode", "steps", "alarm at", "cause", "sensor", "p-value", "source")
    fields = ("episode", "steps", "first_alarm", "cause", "sensor_name", "p_value", "source")
    rows = [[getattr(found, field) for field in fields] for found in findings]
    reasons = [f"Episode {found.episode}: {found.explanation}" for found in findings if found.alarm]
    text = "\n".join([columns([header, *rows]), *reasons, tally(findings, monitor)])
    return Answer(text, data, CHECK_FAILED if fail_on_alarm and data["alarms"] else 0)


@command
@options.monitor
@options.recorded
@click.option("--output", "-o", type=options.NEW, required=True, help="The HTML page to write.")
@options.force
@click.option("--title", default="Safety report", help="The page's heading.")
@click.option("--details", type=options.WHOLE, default=100, help="How many alarmed episodes to draw.")
@_fail_on_alarm
@options.reading
def report(
    monitor_path: Path,
    recorded: tuple[Path, ...],
    output: Path,
    title: str,
    details: int,
    fail_on_alarm: bool,
    **reading: Any,
) -> Answer:
    """Write one HTML page on recorded episodes.

    It shows the guarantee and, for alarmed episodes, the signals over time, the sensor blamed and the nearest
    demonstration. It needs no network and no scripts.
    """
    from safeimitate.cli import _inputs as inputs

    check_output(output, [monitor_path, *recorded])
    monitor = inputs.calibrated(monitor_path)
    episodes = inputs.read(recorded, reading, allow_nan=True)
    findings = si.write_report(monitor, episodes, output, title=title, details=details, force=forced())
    data = {"output": str(output), **findings_data(findings)}
    text = f"{tally(findings, monitor)}\nWrote {output}."
    return Answer(text, data, CHECK_FAILED if fail_on_alarm and data["alarms"] else 0)


def _on_monitor(path: Path) -> Answer:
    with working("Reading"):
        monitor = si.SafetyMonitor.load(path)
    data = monitor_data(monitor)
    facts = [
        ("observations", data["observation_space"]),
        ("actions", data["action_space"]),
        ("sensors", data["sensors"]),
        ("signals", data["signals"]),
    ]
    calibration, data["sensitivity"] = "Not calibrated.", None
    if monitor.is_calibrated:
        calibration = f"{monitor.guarantee}\n{monitor.sensitivity}"
        data["sensitivity"] = {name: own._asdict() for name, own in monitor.sensitivity.shown.items()}
    return Answer(f"{columns(facts)}\n{monitor.fit_report}\n{calibration}", {"kind": "monitor", **data})


def _on_episodes(path: Path, reading: dict[str, Any]) -> Answer:
    from safeimitate.cli import _inputs as inputs
    from safeimitate.episodes import non_finite
    from safeimitate.spaces import infer_action_space, infer_observation_space

    episodes = inputs.read([path], reading, allow_nan=True)
    lengths, first = [len(episode) for episode in episodes], episodes[0]
    returns = [float(episode.rewards.sum()) for episode in episodes if episode.rewards is not None]
    actions = [episode.actions for episode in episodes if episode.actions is not None]
    data = {
        "episodes": len(episodes),
        "steps": sum(lengths),
        "shortest": min(lengths),
        "longest": max(lengths),
        "mean_return": sum(returns) / len(returns) if returns else None,
        "failed": sum(episode.failed is True for episode in episodes),
        "unknown_outcome": sum(episode.failed is None for episode in episodes),
        "intervened": sum(episode.intervened for episode in episodes),
        "not_finite": sum(non_finite(episode) is not None for episode in episodes),
        "observation_space": str(infer_observation_space([episode.observations for episode in episodes])),
        "action_space": str(infer_action_space(actions)) if actions else None,
        "sensors": first.sensor_names,
        "actions": first.action_names,
        "tasks": [*dict.fromkeys(episode.task for episode in episodes if episode.task is not None)] or None,
        "extras": [*first.extras] if first.extras else None,
    }
    facts = [(name.replace("_", " "), value) for name, value in data.items()]
    return Answer(columns(facts), {"kind": "episodes", **data})


@command
@click.argument("path", type=options.EXISTING)
@options.reading
def info(path: Path, **reading: Any) -> Answer:
    """Describe a monitor, or a file or folder of episodes."""
    from safeimitate._archive import saved_kind

    return _on_monitor(path) if saved_kind(path) == "monitor" else _on_episodes(path, reading)
