import subprocess
import sys

import matplotlib
import pytest
from report_files import ParsedPage, decode_data_url
from synthetic_runs import make_audit_sweeps, make_seed_entry, write_metrics, write_run

from rhucrl.reporting import write_run_report


def test_a_training_run_shows_its_results_and_all_that_it_logged(tmp_path):
    seeds = [make_seed_entry(3, -301.5, pessimistic_return=-333.25), make_seed_entry(4, -311.5)]
    page = ParsedPage(write_run_report(write_run(tmp_path / "run", seeds, train_seconds=300)))
    assert "rhucrl on pendulum, against noisy_action at strength 0.3" in page.text
    assert "Robust return −306.5 [−412.5, −200.5]" in page.text  # 5 × Student's t of 21.2
    assert "−301.5 [−316.5, −286.5] −333.2" in page.text
    assert "5.0 min" in page.text
    assert "diverged_steps stayed at 0." in page.text
    assert "target" in page.figures["Coverage"]
    assert page.figures.keys() == {
        *("Nominal and robust return", "Return against each attacker", "Learning curve"),
        *("Optimistic and pessimistic value", "Model error", "Uncertainty", "Coverage"),
        *("Calibration", "Critic loss", "Steps per second"),
    }
    assert {"seed 3", "seed 4", "epistemic", "aleatoric"} <= set(page.figures["Uncertainty"])
    assert all(source.startswith("data:") for source in page.sources)
    assert "Problems" not in page.text


def test_an_audit_shows_its_sweeps_and_holds_its_video(tmp_path):
    seed = make_seed_entry(0, video="attack.mp4", **make_audit_sweeps())
    run = write_run(tmp_path / "audit", [seed], {"policy": "runs/sac.zip"}, kind="audit")
    (run / "attack.mp4").write_bytes(b"frames")
    page = ParsedPage(write_run_report(run))
    assert "Audit of sac.zip" in page.text
    assert "Breaking point 0.25" in page.text
    assert {"breaking point", "threshold"} <= set(page.figures["Return against strength of attack"])
    assert "nominal value" in page.figures["Return against mass"]
    labels = {"Mass (factor of nominal)", "Gravity (environment's units)", "Return (total reward)"}
    assert labels <= set(page.figures["Return over mass and gravity"])
    assert "video" in page.tags
    assert decode_data_url(page.sources[-1]) == b"frames"


def test_a_video_outside_the_run_is_not_embedded(tmp_path):
    (tmp_path / "private.mp4").write_bytes(b"frames")
    run = write_run(tmp_path / "audit", [make_seed_entry(0, video="../private.mp4")], kind="audit")
    assert "video" not in ParsedPage(write_run_report(run)).tags


def test_a_failed_run_shows_its_traceback_and_its_curves_so_far(tmp_path):
    run = write_run(tmp_path / "run", [], status="failed", error="boom", traceback="in <module>")
    write_metrics(run, seed=7, rows=1)
    page = ParsedPage(write_run_report(run))
    assert "boom" in page.text
    assert "in <module>" in page.text
    assert "Learning curve" in page.figures


def test_many_seeds_are_pooled_without_the_failed_ones(tmp_path):
    seeds = [*map(make_seed_entry, range(7)), {"seed": 7, "status": "failed", "error": "diverged"}]
    run = write_run(tmp_path / "run", seeds, rows=5)
    write_metrics(run, seed=7, rows=1)
    page = ParsedPage(write_run_report(run))
    assert "IQM of 7 seeds" in page.text
    assert "7 failed diverged" in page.text
    assert {"200", "1000"} <= set(page.figures["Learning curve"])


@pytest.mark.parametrize("values", [["null", "NaN", "1", "2"], ["0", "-1"], ["1e-38", "1e38"]])
def test_extreme_metrics_are_drawn(tmp_path, values):
    run = write_run(tmp_path / "run", [make_seed_entry(0)])
    lines = [f'{{"env_steps": {step}, "loss/odd": {value}}}\n' for step, value in enumerate(values)]
    (run / "seed_0" / "metrics.jsonl").write_text("".join(lines) + '{"env_steps": 9, "lo')
    page = ParsedPage(write_run_report(run))
    assert "Odd loss" in page.figures
    assert "unreadable lines (1)" in page.text


def test_the_callers_plot_settings_neither_matter_nor_change(tmp_path):
    run = write_run(tmp_path / "audit", [make_seed_entry(0)], kind="audit")
    plain = write_run_report(run).read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert write_run_report(run).read_bytes() == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_terminations_skipped_attackers_and_the_statistics_file_are_shown(tmp_path):
    seed = make_seed_entry(
        0,
        termination_rate=0.25,
        termination_interval=[0.125, 0.5],
        skipped_attackers={"planner": "the state can't be restored"},
        statistics_file="logs/vecnormalize.pkl",
        grid_minimum=-299.5,
        grid_mean=-201.5,
    )
    page = ParsedPage(write_run_report(write_run(tmp_path / "audit", [seed], kind="audit")))
    assert "Early termination 0.250 [0.125, 0.500]" in page.text
    assert "attacker skipped planner: the state can't be restored" in page.text
    assert "−299.5 −201.5 0.250 [0.125, 0.500] planner logs/vecnormalize.pkl" in page.text


def test_a_report_on_two_seeds_imports_neither_torch_nor_scipy_stats(tmp_path):
    run = write_run(tmp_path / "audit", [*map(make_seed_entry, (0, 1))], kind="audit")
    check = (
        f"import sys, rhucrl.reporting; rhucrl.reporting.write_run_report({str(run)!r}); "
        "sys.exit(bool({'torch', 'scipy.stats'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
