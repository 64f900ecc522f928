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
    train_experts.main(["--quick", "--out", str(tmp_path), "--tasks", "Hopper", "InvertedDoublePendulum"])
    name = "InvertedDoublePendulum.npz"
    np.testing.assert_allclose(
        np.load(tmp_path / name)["weight0"], np.load(_experts.DATA / name)["weight0"], atol=1e-3
    )
    (tmp_path / "Hopper.npz").rename(tmp_path / "fresh.npz")
    monkeypatch.setattr(_experts, "DATA", tmp_path)
    assert _experts.StoredPolicy("fresh")(np.ones(11)) in gym.spaces.Box(-1, 1, (3,))


def test_the_expert_script_measures(tmp_path):
    for mode in ("--measure", "--failures"):
        train_experts.main([mode, "--quick", "--out", str(tmp_path), "--tasks", "CartPole"])
    figures = json.loads((tmp_path / "nominal.json").read_text())["CartPole"]
    assert figures["expert_return"] == 200 > figures["random_return"]
    assert {"clean,0", "stall,100 / 100"} <= set((tmp_path / "failures.csv").read_text().splitlines())
