"""Which runs share a row of results.csv, and what the row is called."""

import pytest
from report_files import read_csv
from synthetic_runs import make_seed_entry, write_run

from rhucrl.errors import InputError
from rhucrl.reporting import write_report
from rhucrl.settings.run import TrainSettings


@pytest.fixture(autouse=True)
def skip_rendering(monkeypatch):
    monkeypatch.setattr("rhucrl.reporting.rendering.Chart.render", lambda *_: {"svg": b""})


def read_results(directory, column="method", labels=None, roots=None):
    write_report(roots or [directory], directory / "report", labels)
    return [row[column] for row in read_csv(directory / "report/results.csv")]


def write_runs(directory, *settings, kind="train"):
    for index, values in enumerate(settings):
        write_run(directory / str(index), [make_seed_entry(index)], values, kind=kind)
    return directory


def test_runs_that_differ_in_seed_or_machine_are_pooled(tmp_path):
    write_runs(tmp_path, {"device": "cpu"}, {"device": "cuda", "threads": 4})
    assert read_results(tmp_path, "seeds") == ["2"]
    assert read_results(tmp_path) == ["rhucrl"]


def test_a_setting_that_is_newer_than_a_run_counts_as_its_default(tmp_path):
    write_runs(tmp_path, {}, {"episodes": TrainSettings().episodes})
    assert read_results(tmp_path, "seeds") == ["2"]


def test_settings_that_follow_from_the_algorithm_environment_or_model_are_not_named(tmp_path):
    write_runs(
        tmp_path,
        {"algorithm.name": "sac", "learner.batch_size": 50},
        {"learner.batch_size": 20},
        {"model.name": "my_module:MyModel", "learner.batch_size": 10},
        {"env.name": "hopper", "episodes": 200},
    )
    expected = ["rhucrl", "rhucrl, model=ensemble", "rhucrl, model=my_module:MyModel", "sac"]
    assert read_results(tmp_path) == expected
    assert read_results(tmp_path, "env") == ["hopper", *["pendulum"] * 3]


@pytest.mark.parametrize("key", ["episodes", "env.horizon", "audit.episodes"])
def test_a_different_budget_or_task_is_named_across_algorithms(tmp_path, key):
    write_runs(tmp_path, {key: 20}, {"algorithm.name": "sac", key: 50})
    name = key.removeprefix("env.")
    assert read_results(tmp_path) == [f"rhucrl, {name}=20", f"sac, {name}=50"]


def test_the_budget_is_that_of_the_results_during_an_extension(tmp_path):
    write_run(tmp_path / "a", [make_seed_entry(0)], {"episodes": 3000}, episodes=20)
    write_run(tmp_path / "b", [make_seed_entry(1)], {"episodes": 20}, episodes=20)
    assert read_results(tmp_path, "seeds") == ["2"]


def test_swept_settings_name_only_the_algorithm_that_they_were_swept_for(tmp_path):
    swept = [{"learner.batch_size": size} for size in (128, 64)]
    assert read_results(write_runs(tmp_path, *swept, {"algorithm.name": "sac"})) == [
        "rhucrl, learner.batch_size=64",
        "rhucrl, learner.batch_size=128",
        "sac",
    ]


def test_runs_that_differ_only_beyond_the_length_of_a_name_stay_distinct(tmp_path):
    keys = [f"env.kwargs.k{index}" for index in range(5)]
    zeros = dict.fromkeys(keys, 0)
    write_runs(tmp_path, zeros, zeros | {keys[-1]: 1}, dict.fromkeys(keys, 1))
    assert read_results(tmp_path)[:2] == [
        f"rhucrl, k0=0, k1=0, k2=0, k3=0, +1 more, run={index}" for index in (0, 1)
    ]


def test_strengths_and_users_environments_are_never_pooled(tmp_path):
    custom = [{"env.name": "gym", "env.id": name} for name in ("A-v0", "B-v0")]
    write_runs(tmp_path, *custom, {"adversary.strength": 0.1}, {})
    assert read_results(tmp_path, "env") == ["A-v0", "B-v0", "pendulum", "pendulum"]
    assert read_results(tmp_path, "strength") == ["0.3", "0.3", "0.1", "0.3"]


def test_audits_are_named_by_their_policies_and_not_pooled_with_training_runs(tmp_path):
    policies = [{"policy": f"/home/me/{name}"} for name in ("rhucrl", "old/sac.zip")]
    assert read_results(write_runs(tmp_path, *policies, kind="audit")) == ["old/sac.zip", "rhucrl"]
    write_run(tmp_path / "trained", [make_seed_entry(0)])
    assert read_results(tmp_path) == ["audit of old/sac.zip", "audit of rhucrl", "rhucrl"]


@pytest.mark.parametrize(
    ("digests", "expected"),
    [("ab", ["m:f, run=0", "m:f, run=1"]), ("aa", ["m:f"]), ("", ["m:f, run=0", "m:f, run=1"])],
)
def test_functions_with_one_name_are_pooled_only_if_their_digests_match(
    tmp_path, digests, expected
):
    function = {"policy": "m:f", "inputs.function": "m:f"}
    settings = [function | {"input_digests.function": digest} for digest in digests]
    write_runs(tmp_path, *(settings or [function] * 2), kind="audit")
    assert read_results(tmp_path) == expected


def test_a_policy_that_was_edited_between_audits_keeps_both_results(tmp_path):
    for name, robust in (("before", -1.0), ("after", -2.0)):
        write_run(tmp_path / name, [make_seed_entry(0, robust)], {"policy": "m:f"}, kind="audit")
    assert read_results(tmp_path) == ["m:f, run=after", "m:f, run=before"]
    assert read_results(tmp_path, "robust_return") == ["-2.0", "-1.0"]


@pytest.mark.parametrize(("digests", "expected"), [("aab", ["2", "1"]), (["a", "a", None], ["3"])])
def test_environments_that_behave_differently_are_not_pooled(tmp_path, digests, expected):
    for seed, digest in enumerate(digests):
        write_run(
            tmp_path / str(seed), [make_seed_entry(seed)], {"env.name": "gym"}, env_digest=digest
        )
    assert read_results(tmp_path, "seeds") == expected


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("b", "a")])
def test_of_two_copies_of_a_seed_the_finished_one_counts(tmp_path, first, second):
    write_run(tmp_path / first, [make_seed_entry(0, -1.0), {"seed": 1, "status": "failed"}])
    write_run(tmp_path / second, [make_seed_entry(0, -1.0), make_seed_entry(1, -2.0)])
    assert read_results(tmp_path, "robust_return") == ["-1.5"]
    assert read_results(tmp_path, "seeds_started") == ["2"]


def test_a_run_is_found_once_through_overlapping_directories_and_links(tmp_path):
    run = write_run(tmp_path / "sweep" / "run", [make_seed_entry(0)])
    (tmp_path / "link").symlink_to(run)
    (run / "loop").symlink_to(tmp_path)
    (run / ".hydra").mkdir()
    (run / ".hydra" / "config.yaml").touch()
    roots = [tmp_path, run, tmp_path / "sweep"]
    assert read_results(tmp_path, labels={run: "Ours"}, roots=roots) == ["Ours"]
    assert len(read_csv(tmp_path / "report/seeds.csv")) == 1


def test_the_innermost_label_applies_and_never_merges_different_runs(tmp_path):
    write_runs(tmp_path / "sweep", {}, {}, {"algorithm.name": "sac"}, {"episodes": 5})
    labels = {tmp_path / "sweep/3": "Short", tmp_path / "sweep": "Long"}
    assert read_results(tmp_path, labels=labels) == ["Long, rhucrl", "Long, sac", "Short"]
    assert read_results(tmp_path, "seeds", labels) == ["2", "1", "1"]


@pytest.mark.parametrize(("name", "label"), [("typo", "Ours"), ("0", " ")])
def test_a_label_without_a_run_or_without_text_is_refused(tmp_path, name, label):
    with pytest.raises(InputError, match=f"label.*{name}"):
        read_results(write_runs(tmp_path, {}), labels={tmp_path / name: label})
    assert not (tmp_path / "report").exists()


def test_each_function_keeps_one_name_across_strengths(tmp_path):
    settings = [
        {"policy": "m:f", "input_digests.function": digest, "adversary.strength": strength}
        for digest, strength in (("a", 0.1), ("b", 0.2), ("a", 0.3))
    ]
    write_runs(tmp_path, *settings, kind="audit")
    assert read_results(tmp_path) == ["m:f, run=0", "m:f, run=1", "m:f, run=0"]


@pytest.mark.parametrize("label", ["sac", "SAC"])
def test_a_label_that_equals_another_groups_name_stays_distinct(tmp_path, label):
    write_runs(tmp_path, {}, {"algorithm.name": "sac"})
    methods = read_results(tmp_path, labels={tmp_path / "0": label})
    assert methods == [f"{label}, run=0", "sac, run=1"]
