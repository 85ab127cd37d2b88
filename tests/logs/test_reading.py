"""Logs give the transitions that their rows state, however they are formatted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rhucrl import InputError
from rhucrl.data.logs import read_logs
from rhucrl.settings.data import DataSettings

DATA = DataSettings(
    observations=["x"], actions={"u": [-2, 2]}, reward="r", terminated="trip", time="t"
)
HEADER = "t,x,u,r,trip"
ROWS = [f"{0.5 * k},{k + 0.25},{0.125 * k - 0.5},{-1.5 * k},0" for k in range(10)] + [
    "5.0,10.25,,,"
]
TEXT = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, **changes):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return read_logs({"log.csv": tmp_path / "log.csv"}, replace(DATA, **changes))["log.csv"]

    return read_text


def list_pairs(log):
    return [
        *zip(
            log.steps.observation[:, 0] - 0.25, log.steps.next_observation[:, 0] - 0.25, strict=True
        )
    ]


def test_row_holds_the_action_and_reward_of_the_step_to_the_next_row(read):
    log, index = read(TEXT), np.arange(10)
    assert list_pairs(log) == [(k, k + 1) for k in index]
    assert log.steps.action[:, 0].tolist() == (0.125 * index - 0.5).tolist()
    assert log.steps.reward.tolist() == (-1.5 * index).tolist()
    assert log.steps.is_last.tolist() == [False] * 9 + [True]


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", "\t"),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace(HEADER, " T , X,U,R,Trip"),
        TEXT.replace("\n", "\n\n,,,,\n"),
        "Rig 4, run 7\n\n" + TEXT,
        TEXT.replace(HEADER, HEADER + "\ns,m,V,-,"),
        "\n".join([HEADER, *ROWS[::-1]]),
        TEXT.replace(",0\n", ",False\n"),
        "\n".join([HEADER, *(row + "," for row in ROWS)]),
        TEXT.replace("5.0,10.25", ",10.25"),
    ],
)
def test_format_does_not_change_the_transitions(read, text):
    assert read(text).compute_digest() == read(TEXT).compute_digest()


def test_parquet_and_data_frames_equal_csv(read, tmp_path):
    expected = read(TEXT).compute_digest()
    frame = pd.read_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    dated = frame.assign(t=pd.to_datetime(frame.t, unit="s"))
    sources = {"a": tmp_path / "log.parquet", "b": frame, "c": dated.set_index("t")}
    sources["d"] = dated.astype({"t": str})
    assert {log.compute_digest() for log in read_logs(sources, DATA).values()} == {expected}


@pytest.mark.parametrize(
    ("row", "lost"),
    [("", {3, 4}), ("2.0,,0,0,0", {3, 4}), ("2.0,4.25,NaN,0,0", {4}), (",4.25,0,0,0", {3, 4})],
)
def test_gap_or_missing_value_never_becomes_a_transition(read, row, lost):
    log = read(TEXT.replace(ROWS[4], row))
    assert list_pairs(log) == [(k, k + 1) for k in range(10) if k not in lost]


def test_termination_ends_its_episode_even_on_the_last_row(read):
    log = read(TEXT.replace(ROWS[2], ROWS[2][:-1] + "1").replace(",,,", ",0,0,1"))
    assert log.steps.step_index.tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 5]
    assert np.flatnonzero(log.steps.terminated).tolist() == [2, 8]


def test_shuffled_episodes_are_separated(read):
    rows = [f"{row},{name}" for name in ("b", "A") for row in ROWS]
    np.random.default_rng(0).shuffle(rows)
    log = read("\n".join([HEADER + ",trial", *rows]), episode="trial")
    assert list_pairs(log) == 2 * [(k, k + 1) for k in range(10)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "title\n" + TEXT.replace("4.25", "ERR"),
            "log.csv, row 7, column x: 'err' is not a plain number",
        ),
        (TEXT.replace("4.25", '"1,425"'), "row 6, column x"),
        (TEXT.replace("4.25", "4,25"), "row 6 has more cells"),
        (TEXT.replace(",0.125", ",7"), "row 7, column u: '7' is outside"),
        (TEXT.replace(",u,", ",volts,"), "no columns named 'u', among: t, x, volts"),
        (TEXT + ROWS[0], "row 13, column t: '0.0' repeats the time"),
        (TEXT.replace("\n1.0", "\n0.8").replace("\n3.0", "\n3.3"), r"irregular. 40% .* 0\.5 "),
        (HEADER, "holds no transition"),
        ("", "is empty"),
    ],
)
def test_bad_log_is_refused_with_its_location(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
