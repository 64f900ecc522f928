"""The last stage of a step: which sensor is to blame for a state alarm."""

import numpy as np

from safeimitate._compile import inlined


@inlined
def name_state(arguments: tuple, count: int) -> None:
    """At a state alarm, keep the gaps to the nearest landmark, and blame the sensor with the widest."""
    signal, blames, (low, high, landmarks), owners, inputs, memory, gaps, out = arguments
    for row in range(count):
        if out.cause[row] != signal or out.sensor[row] >= 0:
            continue
        slot, state = inputs.slot[row], inputs.states[row]
        if memory.alarm[slot, 0] == inputs.step[row] and memory.alarm[slot, 1] >= 0:
            own, nearest, least, widest = gaps[slot], 0, np.inf, 0
            for j in range(len(own)):
                own[j] = state[j] - min(max(state[j], low[j]), high[j])
            for at in range(landmarks.shape[1]):
                total = 0.0
                for j in range(len(own)):
                    # Not squared, so that a faulty sensor does not drag the sound ones to another landmark.
                    total += abs(own[j] - landmarks[j, at])
                if total < least:
                    nearest, least = at, total
            for j in range(len(own)):
                own[j] -= landmarks[j, nearest]
                widest = j if abs(own[j]) > abs(own[widest]) else widest
            memory.blame[slot, 1] = owners[widest] if blames else -1
        out.sensor[row] = memory.blame[slot, 1]
