"""Learning the linear relations behind `_joint`, the scales of its readings, and how far to trust them."""

from collections.abc import Sequence

import numpy as np

from safeimitate._compile import kernel
from safeimitate.models import (
    Layout,
    Relations,
    Roles,
    Steps,
    Units,
    find_periods,
    fit_relations,
    reaction,
    residuals_in,
)
from safeimitate.signals.transition._joint import Joint, follow

_TIGHT = 0.3  # standard units; a relation that is tighter counts for less in `imbalance`
_LEAST_SPREAD = 0.03  # of an averaged residual
_MIRRORS = 0.75  # of the variance of an action's changes
_SLACK = 0.1  # standard units by which actions may lastingly differ, as a clone's do from the expert's
_MOST_KURTOSIS = 8.0  # a Gaussian's is 3
_NEAR_GAUSSIAN = 1.6  # the scatter of the innovations' length, as a multiple of a Gaussian's
_MANY = 40  # columns
_SETTLING = 360  # steps
_MOST_VALUES, _MOST_ROWS = 4_000_000, 50_000  # to learn from


def _rows(units: Units, episodes: Sequence[Steps]) -> list[np.ndarray]:
    """Each state beside the action that led to it, for a bounded sample of the episodes."""
    most = min(_MOST_VALUES // (len(units.columns) + len(units.classes)), _MOST_ROWS)
    stride, rows = -(-sum(min(len(steps.actions), most) for steps in episodes) // most), []
    for observations, actions, _ in episodes[::stride]:
        states = units.states(observations[1 : most + 1])
        rows.append(np.hstack([states, units.controls(actions[: len(states)])]))
    return [own for own in rows if len(own)]


@kernel
def _add_squares(parities: np.ndarray, blunt: np.ndarray, squares: np.ndarray) -> None:
    """Those of the averages, over one episode's (steps, blocks, size) parity residuals."""
    for block in range(len(blunt)):
        averages = np.zeros((3, blunt.shape[1]), np.float32)
        for t in range(len(parities)):
            follow(parities[t, block], blunt[block], t + 1, averages[0], averages[1], averages[2])
            for k in range(3):
                for i in range(blunt.shape[1]):
                    squares[k, block, i] += averages[k, i] ** 2


def _roles(layout: Layout, switches: np.ndarray, period: np.ndarray, rows: Sequence[np.ndarray]) -> Roles:
    units, d = layout.units, len(period)
    ends = np.array([end(own, axis=0) for own in rows for end in (np.min, np.max)])
    used = np.ptp(ends, axis=0) > 1e-3
    moves = np.any([np.ptp(own, axis=0) > 0 for own in rows], axis=0)
    forecast = used & moves & np.append(~switches, (units.classes == 0) & layout.watched)
    turns = find_periods([own[:, d:] for own in rows], units.action_scale)
    balanced = forecast & ~np.pad(units.static, (0, len(turns)))
    return Roles(used, forecast, used.copy(), balanced, np.append(period, turns), np.zeros(len(used)))


def _lengths(innovations: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """The mean length of episodes' (steps, blocks, size) innovations, and the squared relative deviations."""
    if not any(own.any() for own in innovations):
        return 0.0, np.zeros(0)
    lengths = np.sqrt(np.concatenate([np.square(own, dtype=float).mean(axis=(1, 2)) for own in innovations]))
    return float(lengths.mean()), np.square(lengths / lengths.mean() - 1)


def _gaussian(relations: Relations, episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Which innovations are plain noise, as a linear controller's are.

    What is left of another policy's actions is its curvature, which the action signal judges better.
    """
    size = relations.columns.shape[1]
    squares = np.concatenate([residuals_in(relations, [own])[0][..., :size] ** 2 for own in episodes])
    second, fourth = (own.sum(axis=0) / max(len(own), 1) for own in (squares, squares**2))
    return (second > 0.5) & (fourth < _MOST_KURTOSIS * second**2)


def _scales(relations: Relations, acts: np.ndarray, episodes: Sequence[np.ndarray]) -> np.ndarray:
    """The last three fields of `Joint`, from which columns are actions and the episodes' residuals."""
    size = relations.columns.shape[1]
    gains = relations.weights[:, size : 2 * size, size:]  # of each column's level in each parity residual
    own = gains.diagonal(axis1=1, axis2=2)
    blunt = ((own != 0) / np.hypot(1, _TIGHT * own)).astype(np.float32, order="C")
    squares = np.zeros((3, *blunt.shape))
    for found in episodes:
        _add_squares(np.array(found[..., size:], order="C"), blunt, squares)
    _, brief, lasting = np.sqrt(squares / max(sum(map(len, episodes)), 1)) + _LEAST_SPREAD
    slack = _SLACK * np.linalg.norm(gains * acts[..., None], axis=1)
    per_lasting = blunt / np.hypot(lasting, blunt * slack) / np.sqrt(np.count_nonzero(blunt) or 1)
    return np.array([blunt, (blunt > 0) / np.hypot(brief, slack), per_lasting], np.float32)


def _steepness(scatter: float, columns: int, steps: float, endless: bool) -> np.ndarray:
    """How far `joint` and `imbalance` may outweigh the many channels of single sensors.

    The first is the best test, and seldom passes its record, where the innovations are near Gaussian and
    either many or stationary. The second needs episodes of many times its span, in which its level settles.
    """
    joint = 8 / max(scatter / _NEAR_GAUSSIAN, 1.0) ** 3 * (1 if endless else min(columns / _MANY, 1))
    return np.clip([joint, 2 if endless else (steps / _SETTLING) ** 3], 1.0, 12.0)


def fit_joint(
    layout: Layout,
    switches: np.ndarray,
    period: np.ndarray,
    parts: Sequence[Sequence[Steps]],
    known: Joint | None,
    endless: bool,
) -> tuple[Joint, Roles]:
    """The ``parts`` are episodes to learn from, beside those behind ``known``, and to check on."""
    blank = [np.zeros((1, len(period) + layout.actions.size))]
    train, held_out = (_rows(layout.units, episodes) or blank for episodes in parts)
    roles = _roles(layout, switches, period, train)
    relations = fit_relations(roles, train, held_out, known and known.relations)
    actions = np.pad(np.ones(layout.actions.size, bool), (len(period), 1))
    acts = actions[relations.columns]
    if (curved := acts & ~_gaussian(relations, train)).any():
        # An action that mirrors the sensors, unlike a command that leads them, tells only of the policy.
        mirrors = relations.columns[curved & (reaction(relations, ~acts) > _MIRRORS)]
        roles.forecast[relations.columns[curved]], roles.slack[relations.columns[curved]] = False, _SLACK
        roles.related[mirrors] = roles.balanced[mirrors] = False
        relations = fit_relations(roles, train, held_out, known and known.relations)
        acts = actions[relations.columns]  # none, if the actions were all that could be forecast
    size, found = relations.columns.shape[1], [residuals_in(relations, own) for own in (held_out, train)]
    (usual, unseen), (_, seen) = (_lengths([own[..., :size] for own in part]) for part in found)
    scatter = np.sqrt(np.mean([0, *unseen, *seen]) * 2 * roles.forecast.sum())
    steepness = _steepness(scatter, roles.forecast.sum(), np.median([*map(len, train)]), endless)
    return Joint(relations, usual, steepness, *_scales(relations, acts, [*found[0], *found[1]])), roles
