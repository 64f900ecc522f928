"""What `fit` found in the demonstrations, and how the clone compares with doing no learning."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from safeimitate.models import Clone, Layout, Steps

CLONE = "the clone"


class UnfitCloneWarning(UserWarning):
    """The policy behaves unlike the demonstrations. The guarantee holds, but fewer faults are caught."""


@dataclasses.dataclass(frozen=True, repr=False)
class FitReport:
    """What `SafetyMonitor.fit` found in the demonstrations. Prints as sentences.

    Attributes:
        demonstrations: How many were used, not counting the ``failed`` ones that were left out.
        held_out: How many of them the clone never saw.
        static_sensors: Those that vary only between episodes. Drift in them raises no alarm; a jump does.
        errors: By predictor, the mean error in the expert's action: in standard deviations for continuous
            actions, and as the share of wrong choices for discrete ones. Empty until the clone is trained.
    """

    demonstrations: int
    failed: int
    held_out: int
    steps: int
    static_sensors: Sequence[str]
    ignored_sensors: Sequence[str]
    errors: dict[str, float]

    @property
    def beaten_by(self) -> list[str]:
        """The trivial predictors that do better than the clone."""
        return [name for name, error in self.errors.items() if error + 0.005 < self.errors[CLONE]]

    @property
    def shortfall(self) -> str:
        """A sentence on `beaten_by`; empty if the clone wins."""
        rivals = " and to ".join(f"{name} ({self.errors[name]:.3g})" for name in self.beaten_by)
        return rivals and (
            f"The clone (error {self.errors[CLONE]:.3g}) loses to {rivals} at predicting the expert's "
            "actions. The observations may not hold all that the expert acted on: try the clone before you "
            "deploy it."
        )

    def __repr__(self) -> str:
        lines = [
            f"Fitted on {self.demonstrations} demonstrations of {self.steps:,} steps in all; "
            f"{self.held_out} held out from the clone, and {self.failed} more left out as failed.",
        ]
        if self.errors:
            lines.append(
                self.shortfall or f"The clone's error in the expert's actions is {self.errors[CLONE]:.3g}."
            )
        if self.static_sensors:
            lines.append(f"Sensors that vary only between episodes: {', '.join(self.static_sensors)}.")
        if self.ignored_sensors:
            lines.append(f"Ignored sensors: {', '.join(self.ignored_sensors)}.")
        return "\n".join(lines)


def clone_errors(policy: Clone, layout: Layout, episodes: Sequence[Steps]) -> dict[str, float]:
    # First steps have no last action, so they count only where there is nothing else.
    skip = int(any(len(steps.actions) > 1 for steps in episodes))
    taken = np.concatenate([steps.actions[skip:] for steps in episodes])
    seen = np.concatenate([steps.observations[skip : len(steps.actions)] for steps in episodes])
    guesses = {CLONE: policy.act_on_rows(seen)}
    if skip:
        guesses["repeating the last action"] = np.concatenate([steps.actions[:-1] for steps in episodes])
    if seen.shape[1] >= taken.shape[1] and not layout.actions.categorical:
        guesses["copying the state"] = np.nan_to_num(seen[:, : taken.shape[1]])
    gaps = {name: np.abs(guess - taken)[:, layout.watched] for name, guess in guesses.items()}
    if layout.actions.categorical:
        return {name: float(np.mean(gap > 0)) for name, gap in gaps.items()}
    return {
        name: float(np.mean(gap / layout.units.action_scale[layout.watched])) for name, gap in gaps.items()
    }
