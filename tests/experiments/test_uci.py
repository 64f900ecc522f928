import argparse
from types import SimpleNamespace

import pandas as pd
import pytest

from experiments import _uci


def test_a_download_of_communities_has_the_columns_of_the_supplied_file(shared, tmp_path, monkeypatch):
    supplied = pd.read_csv(shared / "data/uci/communities.csv.gz").copy()
    served = supplied.drop(columns="target").assign(state=8, county="?", communityname="Lakewood", fold=1)
    data = SimpleNamespace(features=served, targets=supplied[["target"]])
    monkeypatch.setattr(
        pytest.importorskip("ucimlrepo"), "fetch_ucirepo", lambda id: SimpleNamespace(data=data)
    )
    files = _uci.locate(argparse.Namespace(data=None, sets=None, out=tmp_path), ["communities"])
    pd.testing.assert_frame_equal(pd.read_csv(files["communities"]), supplied)
