import json

import numpy as np
import pytest
from gymnasium import spaces

from safeimitate.spaces import describe, restore


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 2**63 - 1, (2,), np.int64),
        spaces.Box(-(2**63), 2**63 - 1, (2,), np.int64),
        spaces.Box(0, 255, (2, 2), np.uint8),
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0, np.inf])),
        spaces.Dict(none=spaces.Box(0, 1, (0,)), gear=spaces.Discrete(3, start=-1)),
        spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.MultiBinary(4)]),
    ],
)
def test_a_space_comes_back_from_json(space):
    assert restore(json.loads(json.dumps(describe(space), allow_nan=False))) == space
