"""The alarm, drawn on rendered frames."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from safeimitate.episodes import layers
from safeimitate.wrappers._single import SafetyWrapper

QUIET, ALARM, INTERVENED = (0, 130, 90), (230, 159, 0), (200, 30, 30)


class ShowAlarm(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives rendered frames a green, amber (alarm) or red (intervention) border, and the verdict in words.

    It goes outside a `SafetyWrapper` and inside ``RecordVideo``. Frames keep their size.
    """

    def __init__(self, env: gym.Env) -> None:
        guard = next((layer for layer in layers(env) if isinstance(layer, SafetyWrapper)), None)
        if guard is None:
            raise ValueError(
                "ShowAlarm goes around a guarded environment: ShowAlarm(SafetyWrapper(env, ...))."
            )
        if env.render_mode != "rgb_array":
            raise ValueError(f'Make the environment with render_mode="rgb_array", not {env.render_mode!r}.')
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._guard = guard
        self._safety: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._safety = {}
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._safety = dict(result[-1].get("safety", {}))  # none where an autoreset outside resets
        return result

    @property
    def caption(self) -> str:
        """The words on the next frame."""
        safety = self._safety
        if not safety.get("alarm"):
            return f"no alarm, p = {safety.get('p_value', 1.0):.2f}"
        state = "HALTED" if safety["halted"] else "OVERRIDDEN" if safety["intervened"] else "ALARM"
        sensor = (
            "" if safety["sensor"] is None else f" in {self._guard.monitor.sensor_names[safety['sensor']]}"
        )
        return f"{state}: {safety['cause']}{sensor}"

    def render(self) -> Any:
        from PIL import Image, ImageDraw, ImageFont

        image = Image.fromarray(np.asarray(self.env.render(), np.uint8)).convert("RGB")
        colour = (
            INTERVENED if self._safety.get("intervened") else ALARM if self._safety.get("alarm") else QUIET
        )
        (width, height), draw = image.size, ImageDraw.Draw(image)
        border, size = max(min(width, height) // 60, 1), max(min(width, height) // 20, 10)
        draw.rectangle((0, 0, width - 1, height - 1), outline=colour, width=border)
        if min(width, height) >= 8 * size:  # on a thumbnail, words would hide the scene
            draw.rectangle((0, 0, width, size + 2 * border), fill=colour)
            ink = "black" if colour == ALARM else "white"
            draw.text((2 * border, border // 2), self.caption, ink, ImageFont.load_default(size))
        return np.array(image)
