import pickle
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from safeimitate import Trace


def trace(statistic, threshold=2.0, names=("state", "action"), sensor_name="angle"):
    statistic = np.array(statistic, float)
    alarm = np.maximum.accumulate(statistic) > threshold
    signals = {name: statistic / (index + 1) for index, name in enumerate(names)}
    blame = (names[0], 0, sensor_name) if alarm.any() else (None, None, None)
    return Trace(alarm, 1.0 - alarm, statistic, signals, signals, threshold, *blame)


def marks(axes):
    return {artist.get_label(): artist for artist in (*axes.lines, *axes.patches)}


def test_shows_signals_threshold_alarm_and_onset(tmp_path):
    figure = trace([0, 1, 1, 5, 1]).plot(tmp_path / "trace.png", onset=2)
    top, state, action = figure.axes
    assert top.get_title("left") == "Alarm at step 3: state in angle"
    assert [axes.get_ylabel() for axes in figure.axes] == ["statistic", "state", "action"]
    assert list(action.lines[0].get_ydata()) == [0, 0.5, 0.5, 2.5, 0.5]
    assert marks(top)["threshold"].get_ydata()[0] == 2
    assert marks(state)["fault begins"].get_xdata()[0] == 2
    span = marks(top)["alarm"]
    assert span.get_patch_transform().transform(span.get_path().vertices)[:, 0].min() == 3
    assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")


def test_a_quiet_trace_shows_no_alarm_in_the_users_own_figure():
    own = Figure()
    assert trace([0, 1]).plot(figure=own) is own
    assert "alarm" not in marks(own.axes[0]) and own.axes[0].get_title("left") == "No alarm in 2 steps"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("statistic", "threshold", "broken"),
    [([0, np.inf, 1e308, 500], 2.0, [1, 2]), ([np.inf], np.inf, [0]), ([-np.inf, np.nan, 0], -np.inf, [1])],
)
def test_values_that_are_not_finite_are_marked(statistic, threshold, broken, tmp_path):
    figure = trace(statistic, threshold, names=("state",)).plot(tmp_path / "trace.png", dpi=30)
    assert list(marks(figure.axes[0])["not finite"].get_xdata()) == broken


def test_dollar_signs_stay_text(tmp_path):
    name = r"$\nope{ & $"
    figure = trace([0, 5], names=(name,), sensor_name=name).plot(tmp_path / "trace.svg")
    assert figure.axes[1].get_ylabel() == name


def test_a_bad_onset_is_refused():
    with pytest.raises(ValueError, match="onset"):
        trace([0]).plot(onset=-1)


def test_pyplot_is_not_imported():
    code = (
        "import pickle, sys; pickle.load(sys.stdin.buffer).plot(); print('matplotlib.pyplot' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(trace([0, 5])), capture_output=True
    )
    assert done.stdout.strip() == b"False"
