import gymnasium as gym
import pytest


@pytest.mark.skipif(not hasattr(gym.vector, "AutoresetMode"), reason="needs Gymnasium 1.1")
def test_both_wrappers_are_measured():
    from experiments import vector_speed

    table = vector_speed.main(["--quick"])
    assert table["slots"].tolist() == [8, 8, 64, 64] and table["wrapper"].nunique() == 2
    assert table.notna().all().all()
