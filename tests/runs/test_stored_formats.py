"""Runs that each stored format wrote still report, audit, resume and extend.

The directories under stored/ are never written again. A new format adds others beside them.
"""

import csv
import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import rhucrl

STORED_RUNS = sorted(Path(__file__).parent.glob("stored/format_*/*"))


@pytest.fixture(params=STORED_RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored_run(request):
    return request.param


@pytest.fixture
def run(stored_run, tmp_path):
    return Path(shutil.copytree(stored_run, tmp_path / "run"))


def continue_run(run, **settings):
    return rhucrl.train(config=run / "config.yaml", out=run, progress=False, **settings)


def read_metrics(run):
    return list(map(json.loads, (run / "seed_0/metrics.jsonl").read_text().splitlines()))


def compute_actions(run):
    program = torch.export.load(run / "seed_0/policy.pt2")
    size = program.example_inputs[0][0].shape[1]
    return program.module()(torch.linspace(-1, 1, 8 * size).view(8, -1))


def mark_as_stopped(run):
    """The state of a run that was killed after its last checkpoint and before its export."""
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"status": "running", "seeds": []}))
    (run / "seed_0/policy.pt2").unlink()


def test_stored_runs_are_reported(tmp_path):
    rhucrl.report(*STORED_RUNS, out=tmp_path / "report")
    with (tmp_path / "report/results.csv").open() as file:
        assert len(list(csv.DictReader(file))) == len(STORED_RUNS)


@pytest.mark.usefixtures("no_reports")
def test_stored_run_is_audited_in_its_own_environment(run, tmp_path):
    budget = {"attackers": ["constant"], "episodes": 4, "effort": 0.001}
    result = rhucrl.audit(run, audit=budget, out=tmp_path / "audit", progress=False)
    assert result.status == "finished" and math.isfinite(result.robust_return)
    audited, trained = (
        yaml.safe_load((each / "config.yaml").read_text()) for each in (result.folder, run)
    )
    assert audited["env"].items() >= trained["env"].items()


@pytest.mark.usefixtures("no_reports")
def test_stopped_run_resumes_and_exports_the_stored_policy(run, stored_run):
    mark_as_stopped(run)
    assert continue_run(run).status == "finished"
    torch.testing.assert_close(compute_actions(run), compute_actions(stored_run))
    assert read_metrics(run) == read_metrics(stored_run)


@pytest.mark.usefixtures("no_reports")
def test_stored_run_is_extended_twice_and_keeps_its_metrics(run):
    for _ in range(2):
        expected = read_metrics(run)
        episodes = expected[-1]["episode"] + 1
        assert continue_run(run, episodes=episodes).status == "finished"
        assert read_metrics(run)[:-1] == expected
        assert read_metrics(run)[-1]["episode"] == episodes


@pytest.mark.usefixtures("no_reports")
def test_stored_checkpoint_loads_after_its_config_was_upgraded(run, stored_run):
    episodes = read_metrics(run)[-1]["episode"] + 1
    continue_run(run, episodes=episodes)
    shutil.copy(stored_run / "checkpoint.pt", run)
    continue_run(run, episodes=episodes + 1)
    assert [row["episode"] for row in read_metrics(run)[-2:]] == [episodes, episodes + 1]


@pytest.mark.usefixtures("no_reports")
def test_run_under_outputs_is_found_whatever_hash_its_name_has(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load((run / "config.yaml").read_text())
    label = "-".join(config[group]["name"] for group in ("env", "adversary", "algorithm"))
    expected = shutil.copytree(run, Path(f"outputs/{label}-0123abcd"))
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"out": None}))
    assert rhucrl.train(config=run / "config.yaml", progress=False).folder == expected
