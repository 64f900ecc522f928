"""Per-episode conformal calibration: the signals learn from some episodes, and the others are ranked."""

import bisect
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate.conformal import alarm_level, allowed_exceedances, required_size
from safeimitate.episodes import Episode
from safeimitate.models import Encoded, encode_all, mended
from safeimitate.monitor._columns import in_order_all
from safeimitate.monitor._fitting import Fitted, stream
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._peaks import scaled
from safeimitate.monitor._provenance import check_fresh, fingerprint
from safeimitate.monitor._ranking import rank_episodes, rank_stretches
from safeimitate.monitor._scorer import Scorer
from safeimitate.monitor._sensitivity import Excerpts, Unit, keep_excerpts, refuse_if_blind
from safeimitate.signals import Data

_FEWEST_RANKED = 19
_FEWEST_TO_ADAPT, _MOST_SPARED = 24, 400
_FEWEST_FOR_RECORDS = 8  # in the PAC form, whose ranked episodes may set none
_FEWEST_FAILURES, _LEAST_FAILING = 5, 0.05  # of the episodes; rarer failures teach too little


class Calibrated(NamedTuple):
    """What `calibrate` leaves."""

    scorer: Scorer
    guarantee: Guarantee
    learned: np.ndarray  # the fingerprints of the episodes that the signals learned from
    excerpts: Excerpts

    def changed(self, scorer: Scorer, **promise: Any) -> "Calibrated":
        guarantee = dataclasses.replace(self.guarantee, kinds=scorer.kinds, **promise)
        return self._replace(scorer=scorer, guarantee=guarantee)


def ranked_count(n: int, alpha: float, confidence: float | None) -> int:
    """How many of ``n`` episodes to rank: about half, and so many that the level is nearest to α."""
    fewest = max(required_size(alpha, confidence), _FEWEST_RANKED)
    if n - fewest < (_FEWEST_FOR_RECORDS if confidence else _FEWEST_TO_ADAPT):
        return n
    target = max(fewest, n - min(max((n - fewest) // 2, _FEWEST_TO_ADAPT), _MOST_SPARED))
    exceedances = allowed_exceedances(target, alpha, confidence)
    least = bisect.bisect_left(
        range(target), exceedances, key=lambda m: allowed_exceedances(m, alpha, confidence)
    )
    return max(least, _FEWEST_RANKED) if confidence else least


def usable(episodes: Sequence[Episode]) -> list[int]:
    """Which episodes did not fail. Those in which a safety action intervened are refused."""
    for index, episode in enumerate(episodes):
        if episode.intervened:
            raise ValueError(
                f"A safety action intervened in calibration episode {index}, so it does not show the "
                "policy's own behaviour. Record without a safety action (on_alarm=None)."
            )
    return [index for index, episode in enumerate(episodes) if not episode.failed]


def _adapted(fitted: Fitted, spared: list[Encoded], failures: list[Encoded], stretch: int) -> Scorer:
    """The scorer once its signals have learned from the ``spared`` episodes, if those are enough."""
    scorer, units = fitted.scorer, fitted.scorer.layout.units
    sound = [episode for episode in spared if episode.is_sound(units)]
    if len(spared) < _FEWEST_TO_ADAPT or len(sound) < 2:
        return scaled(scorer, spared, [], stretch) if spared else scorer
    bridged = mended(sound, scorer.layout.actions)[0]
    train = [episode for index, episode in enumerate(bridged) if index % 4]
    data = Data(train, bridged[::4], [failure for failure in failures if failure.is_sound(units)])
    signals = {
        name: signal.adapt(data, stream(fitted.seed, name, 1)) for name, signal in scorer.signals.items()
    }
    built_in = {
        name: signals[name] if scorer.signals.get(name) is own else own
        for name, own in scorer.built_in.items()
    }
    return scaled(scorer.replace(signals=signals, built_in=built_in), data.held_out, train, stretch)


def describe(fitted: Fitted, given: list[Encoded], peaks: np.ndarray, **promise: Any) -> Guarantee:
    """The guarantee for the ``peaks``, in recording order, of some of the episodes ``given``."""
    from safeimitate.monitor._drift import find_drift

    layout, kept = fitted.scorer.layout, [own for own in given if not own.episode.failed]
    used = [episode for episode, _ in kept]
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.array([steps.observations.mean(axis=0) for _, steps in kept])[:, layout.units.columns]
        sample = [
            states[:: -(-len(states) // 1000)] for states in layout.states(kept[:: -(-len(kept) // 30)])
        ]
        novel = [
            np.mean(fitted.scorer.built_in["state"].novelty(states) > fitted.gate[0]) for states in sample
        ]
    drift_p_value, drifting = find_drift(
        [("the statistic", peaks), *zip(layout.column_names, means.T, strict=True)]
    )
    lengths = [len(episode) for episode in used]
    return Guarantee(
        episodes=len(used),
        ranked=len(peaks),
        failed=len(given) - len(used),
        unknown=sum(episode.failed is None for episode in used),
        lengths=[min(lengths), int(np.median(lengths)), max(lengths)],
        sources=list(dict.fromkeys(episode.source for episode in used if episode.source))[:10],
        non_finite=int(np.isinf(peaks).sum()),
        drift_p_value=drift_p_value,
        drifting=drifting,
        novel_share=float(np.mean(novel)),
        **promise,
    )


def _units(
    recorded: list[Episode], alpha: float, confidence: float | None, stretch: int
) -> tuple[list, list]:
    """What the promise is about, as (episode, first step, end): those to split, and any first stretches."""
    kept = [index for index, episode in enumerate(recorded) if not episode.failed]
    units = [
        Unit(index, first, first + (stretch or len(recorded[index])))
        for index in kept
        for first in (range(0, len(recorded[index]) - stretch + 1, stretch) if stretch else [0])
    ]
    what = f"stretches of {stretch} steps" if stretch else "calibration episodes"
    alarm_level(len(units), alpha, confidence, what=what + " that did not fail" * (len(kept) < len(recorded)))
    starts = [unit for unit in units if stretch and not unit.first]
    later = [unit for unit in units if unit.first]
    return later if len(later) >= required_size(alpha, confidence) else units, starts


def calibrate(
    fitted: Fitted, recorded: list[Episode], alpha: float, confidence: float | None, stretch: int | None
) -> Calibrated:
    if stretch is not None and not (isinstance(stretch, int | np.integer) and 0 < stretch < 2**62):
        raise ValueError(f"stretch must be a whole number of steps, at least 1, or None; got {stretch!r}.")
    layout, length = fitted.scorer.layout, int(stretch or 0)
    usable(recorded)
    given = encode_all(in_order_all(recorded, fitted.columns), layout.sensors, layout.actions)
    prints = [fingerprint(episode) for episode in given]
    check_fresh(prints, fitted.trained)
    units, starts = _units(recorded, alpha, confidence, length)
    failures = [index for index, episode in enumerate(recorded) if episode.failed]
    failures = failures[:_MOST_SPARED] * (len(failures) >= max(_FEWEST_FAILURES, _LEAST_FAILING * len(given)))

    # Neighbouring stretches are alike, so of those the early ones teach and the late ones are ranked.
    if not length:
        units = [units[i] for i in np.random.default_rng([fitted.seed, 1]).permutation(len(units))]
    # An episode that starts where a demonstration did is a little too familiar to rank.
    familiar = set(fitted.trained[:, 1].tolist())
    units.sort(key=lambda unit: recorded[unit.episode].seed not in familiar)
    spare = len(units) - ranked_count(len(units), alpha, confidence)
    spared, ranked = units[:spare], sorted(units[spare:])
    starts = sorted({*starts} - {*spared})
    teaching = [given[i].excerpt(first, end) if length else given[i] for i, first, end in spared]
    scorer = _adapted(fitted, teaching, [given[i] for i in failures], length)

    if length:
        statistic, heights = rank_stretches(
            scorer, given, ranked, starts, fitted.scorer.statistic, alpha, confidence
        )
    else:
        statistic, heights = rank_episodes(scorer, [given[i] for i, _, _ in ranked], alpha, confidence)
    scorer = scorer.replace(statistic=statistic)

    excerpts = keep_excerpts(layout, given, ranked)
    refuse_if_blind(scorer, excerpts, given, ranked, heights)
    learned = [prints[index] for index in failures] + [prints[index] for index, _, _ in spared]
    guarantee = describe(
        fitted,
        given,
        statistic.peaks,
        alpha=float(alpha),
        confidence=confidence and float(confidence),
        level=scorer.level,
        kinds=scorer.kinds,
        stretch=length or None,
        starts=len(starts) if length else None,
    )
    return Calibrated(scorer, guarantee, np.array(learned, np.int64).reshape(-1, 2), excerpts)
