import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data files, named by SAFEIMITATE_SHARED."""
    folder = Path(os.environ.get("SAFEIMITATE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no public data at {folder}; set SAFEIMITATE_SHARED")
    return folder
