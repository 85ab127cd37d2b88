import gymnasium as gym
import numpy as np
import pytest

import rlspi

CSV = """idstatefrom,idaction,idstateto,probability,reward
0,0,1,0.5,1
0,0,2,0.5,2.5
0,2,0,1,-1
1,0,2,1,0
"""
UNCERTAINTY = rlspi.L1Ball(0.5, support_only=True)
EXPECTED_VALUES = [0.75 * 1 + 0.25 * 2.5, 0, 0]


def solve_csv(directory, text, uncertainty=UNCERTAINTY, encoding="utf-8", **options):
    path = directory / "mdp.csv"
    path.write_bytes(text.encode(encoding))
    return rlspi.robust_value_iteration(rlspi.RobustMDP.from_csv(path, 0.9, uncertainty, **options))


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"])
def test_a_gymnasium_table_satisfies_its_bellman_equation(name):
    table = gym.make(name).unwrapped.P
    mdp = rlspi.RobustMDP.from_table(table, 0.95, rlspi.Contamination(0.1, support_only=True))
    values = rlspi.robust_policy_iteration(mdp).values.tolist()
    for state, actions in table.items():
        action_values = []
        for row in actions.values():
            outcomes = [r + 0.95 * (not done) * values[successor] for _, successor, r, done in row]
            mean = np.dot([probability for probability, *_ in row], outcomes)
            action_values.append(0.9 * mean + 0.1 * min(outcomes))
        assert values[state] == pytest.approx(max(action_values), abs=1e-7)
    assert values[len(table) :] == [0]


def test_an_unlisted_successor_earns_the_mean_reward():
    table = [[[(0.5, 0, 2, False), (0.5, 0, 4, True)]], [[(1, 1, -1, False)]]]
    mdp = rlspi.RobustMDP.from_table(table, 0.5, rlspi.Contamination(1))
    assert mdp.bellman([0, -10, 0]).tolist() == pytest.approx([3 - 5, -1 - 5, 0])


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        "sep=;\nMy model;;\n\n" + CSV.replace(",", ";") + ";;;;\n",
        CSV.replace(",", "\t").replace("0.5", "50%").replace("\t1\t-1", "\t100%\t−1"),
        CSV.replace(",", ", ").replace("idstatefrom", '"Id State From"').replace("\n", ",note\n"),
        CSV.replace(",-1", ',"(1,000.50)"'),
        CSV.replace(",", ";").replace(".", ",").replace(";-1", ";-1.000"),
        CSV.replace("0,0,1,0.5,1", "0.0,0,1,0.25,1\n0,0,1,2.5E-1,1"),
    ],
)
def test_a_csv_file_is_read_in_any_dialect(text, tmp_path):
    solution = solve_csv(tmp_path, text)
    assert solution.values.tolist() == pytest.approx(EXPECTED_VALUES)
    assert solution.action_values[0, 1] == -np.inf


def test_the_encoding_is_an_option(tmp_path):
    with pytest.raises(ValueError, match="encoding='utf-8-sig'"):
        solve_csv(tmp_path, "A title\n", encoding="utf-16")
    (tmp_path / "mdp.csv").write_text(CSV, "utf-16")
    mdp = rlspi.RobustMDP.from_csv(tmp_path / "mdp.csv", 0.9, UNCERTAINTY, encoding="utf-16")
    assert mdp.bellman(mdp.zeros()).tolist() == pytest.approx(EXPECTED_VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("1,0,2,1,0", "1,0,2,0.9,0"), r"sums to 0.9 \(state 1, action 0\)"),
        (
            CSV.replace("2.5", '"2,5"'),
            "line 3: reward must be a number like -1234.5, not '2,5'",
        ),
        ("\n" + CSV.replace("2.5", ""), "line 4: reward"),
        (CSV.replace("0,2,0", "0,1.5,0"), "line 4: idaction must be an index"),
        (CSV.replace("reward", "cost"), "no header with the columns"),
        (CSV.splitlines()[0], "no rows"),
        (CSV.replace("1,0,2,1", "1,0,2000000000,1"), "GiB of memory"),
        (CSV.replace("1,0,2,1", "1,0,4,1"), "state 3 occurs nowhere"),
    ],
)
def test_an_invalid_csv_file_is_refused_with_the_location(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        solve_csv(tmp_path, text, rlspi.L1Ball(0.1))
