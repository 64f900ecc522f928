import re
from pathlib import Path

import gymnasium as gym
import pytest


@pytest.mark.skipif(not hasattr(gym.vector, "AutoresetMode"), reason="needs Gymnasium 1.1")
@pytest.mark.filterwarnings("ignore:The safety action overrode")
def test_the_examples_run(cartpole):
    pytest.importorskip("pygame")
    page = (Path(__file__).parents[2] / "docs/vector.md").read_text(encoding="utf-8")
    names = {"expert": cartpole.task.expert, "demos": cartpole.demos, "monitor": cartpole.monitor}
    for block in re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(block.replace("60_000", "2048"), names)
    assert names["alarmed"].shape == (8,) and names["model"].num_timesteps == 2048
    assert names["frame"].shape == (400, 600, 3)
