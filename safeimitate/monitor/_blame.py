"""Which signal, and which sensor, an alarm is put down to."""

from safeimitate._compile import inlined
from safeimitate.monitor._model import Memory, Model, Scratch


@inlined
def blame(model: Model, memory: Memory, scratch: Scratch, slot: int, highest: int) -> tuple[int, int]:
    return model.channels.signal[highest], model.channels.column[highest]
