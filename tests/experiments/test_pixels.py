from experiments import pixels


def test_a_novel_object_is_caught_from_pixels(tmp_path):
    row = pixels.main(["--quick", "--out", str(tmp_path)]).iloc[0]
    assert row["clone succeeds"] > 0.5 and row["false alarms"] < 0.2 and row["caught within 5 steps"] > 0.7
    assert (tmp_path / "pixels.png").stat().st_size > 5000
