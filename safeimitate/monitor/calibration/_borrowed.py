"""The demonstrations' scales, made to serve a calibration that can spare too few episodes for new ones."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from safeimitate.models import Encoded
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.statistic import KNEE, STEEPEST, Statistic, heights, records, widths

_LEAST_GROWTH = 1.1


def _widths_of(statistic: Statistic, peaks: np.ndarray) -> np.ndarray:
    channels, offset = statistic.channels, statistic.scales.offset
    return widths(records(peaks, 0)[0], offset, channels.least_width, channels.relative, len(peaks))


def borrowed(scorer: Scorer, spared: Sequence[Encoded], stretch: int) -> Scorer:
    """With room for a policy that is unlike the demonstrations, as far as the ``spared`` episodes show it.

    Its nominal episodes may reach a limit, and no fault could then pass them unless that limit grew.
    """
    if not scorer.signals:
        return scorer
    statistic, (edges, _, width) = scorer.statistic, scorer.statistic.scales
    channels = statistic.channels._replace(growth=statistic.channels.growth.clip(_LEAST_GROWTH))
    scorer = scorer.replace(statistic=dataclasses.replace(statistic, channels=channels))
    if not spared:
        return scorer
    peaks = np.array([peaks_of(scorer, own, edges, stretch)[0] for own in spared])
    scales = statistic.scales._replace(width=np.maximum(width, _widths_of(statistic, peaks)))
    return scorer.replace(statistic=dataclasses.replace(scorer.statistic, scales=scales))


def sharpened(statistic: Statistic, peaks: np.ndarray, broken: np.ndarray) -> Statistic:
    """With each channel as steep as the calmer half of the ranked episodes allows.

    That half is put under the knee, where steepness does not count. So the PAC bound stays exact, for one
    kind of evidence: docs/guarantee.md has the proof.
    """
    (_, offset, width), channels = statistic.scales, statistic.channels
    highest = np.where(broken, np.inf, heights(peaks, offset, width, channels.least_width).max(axis=1))
    calm = highest.argsort(kind="stable")[: (len(peaks) + 1) // 2]
    if highest[calm[-1]] == np.inf:
        return statistic
    width = width * max(highest[calm[-1]] / KNEE, 1.0)
    slack = (width[0] / _widths_of(statistic, peaks[calm])).min(axis=0)
    channels = channels._replace(steepness=(channels.steepness * slack).clip(max=STEEPEST))
    return dataclasses.replace(statistic, channels=channels, scales=statistic.scales._replace(width=width))
