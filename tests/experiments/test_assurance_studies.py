import pandas as pd

from experiments import assurance_validity, dagger


def test_validity_quick_run(tmp_path):
    table = assurance_validity.main(["--quick", "--out", str(tmp_path)])
    assert list(table.index) == list(assurance_validity.STUDIES) and (table.repeats == 10).all()
    assert (table.low <= table.allowed).all() and table.shortcut.sum() > table.wrong.sum()
    assert (tmp_path / "assurance_validity.png").stat().st_size > 5000


def test_dagger_quick_run(tmp_path):
    table = dagger.main(["--quick", "--out", str(tmp_path)])
    assert tuple(table.method) == dagger.METHODS and table.of_plain[0] == 1
    assert table["first"].nunique() == 1 and table["first"][0] < table.expert[0]
    assert (table.labels > 0).all() and len(pd.read_csv(tmp_path / "curves.csv")) == 6
    assert (tmp_path / "dagger.png").stat().st_size > 5000
