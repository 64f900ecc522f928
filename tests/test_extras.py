"""What the base install, which has no extras, does and says."""

import subprocess
import sys

WITHOUT_EXTRAS = """
import pydoc, sys
sys.modules.update(torch=None, stable_baselines3=None)
import safeimitate
pydoc.render_doc(safeimitate)
from safeimitate.sb3 import VecSafetyWrapper
"""


def test_only_the_sb3_names_need_their_extra_and_they_name_it():
    errors = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True).stderr
    assert "ImportError: VecSafetyWrapper needs Stable-Baselines3: install the extra 'sb3'" in errors
