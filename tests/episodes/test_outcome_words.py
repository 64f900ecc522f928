"""Outcomes in words, and options that name no column."""

import pytest

import safeimitate as si


@pytest.mark.parametrize(
    ("key", "values", "failed"),
    [
        ("failure", ["ok", "-", "no failure"], False),
        ("failure", ["nominal", "", "gripper slipped"], True),
        ("failure", [0, 0, -1], True),
        ("result", ["ok", "ok", "crash"], True),
        ("result", ["", "fail", "success"], False),
        ("outcome", ["aborted"] * 3, None),
    ],
)
def test_words_mean_what_they_say(key, values, failed):
    assert si.Episode([[0.0]] * 3, [0] * 3, infos=[{key: value} for value in values]).failed is failed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_column": True}, "episode_column must be a column's name"),
        ({"observation_columns": ["x", "action"], "action_columns": "action"}, "both an action and a sensor"),
    ],
)
def test_a_wrong_option_is_named(options, message, tmp_path):
    (tmp_path / "log.csv").write_text("episode,x,action\n0,0.1,0.2\n0,0.3,0.4\n")
    with pytest.raises(ValueError, match=message):
        si.load_episodes(tmp_path / "log.csv", **options)
