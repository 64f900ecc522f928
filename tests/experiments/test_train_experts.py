import json

import gymnasium as gym
import numpy as np
import pytest

from experiments import train_experts
from safeimitate_envs import _experts


def test_the_expert_script_writes_usable_policies(tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    if "Hopper-v5" not in gym.registry:
        pytest.skip("Hopper-v5 needs a newer gymnasium")
    solved = list(train_experts.STATE_SENSORS)
    train_experts.main(["--quick", "--out", str(tmp_path), "--tasks", "Hopper", "Swimmer", *solved])
    for name in solved:
        made, stored = (np.load(folder / f"{name}.npz")["weight0"] for folder in (tmp_path, _experts.DATA))
        np.testing.assert_allclose(made, stored, atol=1e-3)
    assert np.load(tmp_path / "Swimmer.npz")["weight0"].all()
    (tmp_path / "Hopper.npz").rename(tmp_path / "fresh.npz")
    monkeypatch.setattr(_experts, "DATA", tmp_path)
    assert _experts.StoredPolicy("fresh")(np.ones(11)) in gym.spaces.Box(-1, 1, (3,))


def test_the_expert_script_measures(tmp_path):
    for mode in ("--measure", "--failures"):
        train_experts.main([mode, "--quick", "--out", str(tmp_path), "--tasks", "CartPole"])
    figures = json.loads((tmp_path / "nominal.json").read_text())["CartPole"]
    assert figures["expert_return"] == 200 > figures["random_return"]
    assert {"clean,0", "stall,100 / 100"} <= set((tmp_path / "failures.csv").read_text().splitlines())
