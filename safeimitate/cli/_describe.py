"""Monitors and findings, as the commands show them."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safeimitate.monitor import SafetyMonitor
    from safeimitate.report import Finding


def monitor_data(monitor: "SafetyMonitor") -> dict[str, Any]:
    data = {
        "observation_space": str(monitor.observation_space),
        "action_space": None if monitor.action_space is None else str(monitor.action_space),
        "sensors": monitor.sensor_names,
        "signals": list(monitor.signals),
        "fit": dataclasses.asdict(monitor.fit_report) | {"beaten_by": monitor.fit_report.beaten_by},
        "guarantee": None,
    }
    if monitor.is_calibrated:
        guarantee = monitor.guarantee
        derived = {
            name: getattr(guarantee, name)
            for name in ("bound", "first_bound", "drift", "unlike_demonstrations")
        }
        data["guarantee"] = dataclasses.asdict(guarantee) | derived | {"text": repr(guarantee)}
    return data


def findings_data(findings: Sequence["Finding"]) -> dict[str, Any]:
    return {
        "alarms": sum(found.alarm for found in findings),
        "episodes": [found._asdict() for found in findings],
    }


def tally(findings: Sequence["Finding"], monitor: "SafetyMonitor") -> str:
    guarantee = monitor.guarantee
    unit = "episode" if guarantee.stretch is None else f"stretch of {guarantee.stretch} steps"
    return (
        f"{sum(found.alarm for found in findings)} of {len(findings)} episodes alarmed. "
        f"The guarantee for a nominal {unit} is at most {100 * guarantee.bound:.3g}%."
    )


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        value = ", ".join(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else str(value).replace("\n", r"\n")


def columns(rows: Sequence[Sequence[Any]]) -> str:
    """Rows as aligned text, with a dash for None."""
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
