"""Cross-fitted calibration (CV+): every episode both trains and calibrates, at the price of a weaker bound.

Each fold's episodes are scored by a scorer fitted on the other folds. A new episode is scored by every one,
and its p-value counts the calibration episodes that reach its score under their own scorer.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from safeimitate.conformal import alarm_level
from safeimitate.episodes import Episode
from safeimitate.models import Encoded, encode_all
from safeimitate.monitor._settings import Settings
from safeimitate.monitor.calibration._blindness import refuse_if_blind
from safeimitate.monitor.calibration._calibrate import Calibrated, describe, usable
from safeimitate.monitor.calibration._sensitivity import keep_excerpts
from safeimitate.monitor.data._columns import first_columns, in_order_all
from safeimitate.monitor.data._excerpts import Span
from safeimitate.monitor.data._provenance import check_fresh, fingerprint
from safeimitate.monitor.fitting._fit import Fitted, fit
from safeimitate.monitor.scoring._folds import CrossFitted
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.statistic import heights


def _ranked(scorer: Scorer, fold: Sequence[Encoded]) -> tuple[Scorer, np.ndarray]:
    """The scorer with these episodes' scores, and each one's greatest heights."""
    statistic, (edges, offset, width) = scorer.statistic, scorer.statistic.scales
    peaks, broken = map(np.array, zip(*(peaks_of(scorer, episode, edges) for episode in fold), strict=True))
    found = heights(peaks, offset, width, statistic.channels.least_width)
    scores = statistic.scores(found, np.array(broken.any(axis=1)))
    return scorer.replace(statistic=statistic.ranked(scores=scores)), found


def cross_fit(
    settings: Settings, given: list[Episode], alpha: float, folds: int
) -> tuple[Fitted, Calibrated]:
    given = in_order_all(given, first_columns(given))
    kept = usable(given)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= len(kept):
        raise ValueError(f"folds must be a whole number from 2 to the {len(kept)} episodes, got {folds!r}.")
    # The bound is for folds of one size. Episodes left over train every scorer, and are not ranked.
    count = len(kept) // folds * folds
    level = alarm_level(count, alpha, what=f"episodes in {folds} equal folds", remedy="Record more")
    fitted = fit(settings, given, crossed=True)
    layout = fitted.scorer.layout
    if not fitted.scorer.signals:
        raise ValueError("These signals are learned by calibrate, and none can be cross-fitted.")
    if layout.sensors.encoders and not (settings.encoder and getattr(settings.encoder, "is_fitted", True)):
        raise ValueError(
            "Cross-fitting needs an image encoder that is already trained. Pass one as encoder=."
        )
    encoded, none = encode_all(given, layout.sensors, layout.actions), np.zeros((0, 2), np.int64)
    check_fresh([fingerprint(episode) for episode in encoded], none)  # a copy would leak across folds
    ranked = np.random.default_rng([fitted.seed, 2]).permutation(kept)[:count]
    seeded, scorers, highest = dataclasses.replace(settings, seed=fitted.seed), [], []
    for fold in np.split(ranked, folds):
        others = [given[index] for index in kept if index not in fold]
        scorer = fit(seeded, others, like=layout).scorer.with_progress_as_fault()
        scorer, found = _ranked(scorer, [encoded[index] for index in fold])
        scorers.append(scorer)
        highest += list(found)
    crossed, spans = CrossFitted.of(scorers, level), [Span(i, 0, len(given[i])) for i in ranked.tolist()]
    excerpts = keep_excerpts(layout, encoded, spans)
    refuse_if_blind(crossed, excerpts, encoded, spans, highest)
    peaks = np.concatenate([fold.statistic.peaks for fold in crossed.folds])[ranked.argsort()]
    terms = {"alpha": float(alpha), "confidence": None, "level": level, "folds": int(folds)}
    guarantee = describe(fitted, encoded, peaks, kinds=crossed.kinds, **terms)
    return fitted, Calibrated(crossed, guarantee, none, excerpts)
