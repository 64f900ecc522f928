from experiments import training


def test_the_trap(tmp_path):
    row = training.main(["--quick", "--out", str(tmp_path)]).iloc[0]
    assert row["logged return"] > 190 and row["return alone"] < 100 and row["steps overridden"] > 0.9
    assert (tmp_path / "training.csv").read_text().count("\n") == 2


def test_the_recipe_really_learns():
    assert training.train("CartPole", "state signal, penalty 1", 0, 16_000)["return alone"] > 150
