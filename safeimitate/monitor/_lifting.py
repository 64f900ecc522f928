"""Scales for when every calibration episode is needed for the rank.

The channels are then scaled on demonstrations, and one of them may stand far higher in all of the deployed
policy's episodes: a steady policy, say, brings the plant to an exact standstill that a shaky expert never
reached. It would set the threshold and blind the rest, so each channel is lifted to its level in those
episodes.

That keeps the promise, as in full conformal prediction. Let the lift be the r-th highest peak among the n
ranked episodes *and the new one*, which treats all n + 1 alike. Whatever the new episode is, this lies
between the r-th and the (r-1)-th highest of the n. Ranking with the lower and judging with the higher can
only make p-values larger than the exact ones.
"""

from collections.abc import Sequence

import numpy as np

from safeimitate.monitor._encoded import Encoded
from safeimitate.monitor._evidence import channel_peaks
from safeimitate.monitor._judge import Judge
from safeimitate.monitor._readings import BUILT_IN, ERROR, REPEAT, reading_count
from safeimitate.monitor._signals import ACTION

_SHARE = 0.2  # of the episodes, in which a channel must stand high to be lifted
_DISTRUST = 10


def _lifted(judge: Judge, heights: np.ndarray) -> Judge:
    channels = judge.model.channels
    # A policy that follows the clone more closely than the expert did also lowers its action channels, in
    # proportion to the height above a reading of 0.
    room = (channels.usual + channels.mean) / channels.width
    lowered = (channels.signal == ACTION) & ~channels.signed & (room > 0) & (heights < 0)
    lowered &= judge.model.sources[ACTION] == BUILT_IN
    lift = np.where(lowered, heights, np.maximum(heights, 0))
    stretch = np.maximum(1 + lift / np.where(lowered, room, 2.0), 0.05)
    usual, width = channels.usual + lift * channels.width, stretch * channels.width
    return judge.replace(channels=channels._replace(usual=usual, width=width))


def lifted(judge: Judge, episodes: Sequence[Encoded]) -> tuple[Judge, Judge]:
    """The judge with which to rank ``episodes``, and the one for new episodes."""
    channels, r = judge.model.channels, max(2, round(_SHARE * (len(episodes) + 1)))
    peaks = np.zeros((max(len(episodes), r), len(channels.rate)))
    for index, episode in enumerate(episodes):
        readings = judge.replay(episode, all_readings=True)["readings"]
        if np.isfinite(readings).all():
            peaks[index] = channel_peaks(channels, readings)
    peaks.sort(axis=0)
    return _lifted(judge, peaks[-r]), _lifted(judge, peaks[1 - r])


def hardened(judge: Judge) -> Judge:
    """For the PAC form, which a lift would void, and in which the one worst episode sets the threshold.

    The channels that a standstill raises are dropped. Those that one misprediction raises without limit
    count for less.
    """
    channels, columns = judge.model.channels, len(judge.model.units.columns)
    block = (channels.reading - reading_count(len(judge.names), judge.actions.size, 0)) // columns
    width = channels.width * np.where(block == ERROR, _DISTRUST, 1)
    return judge.replace(channels=channels._replace(width=width).where(block != REPEAT))
