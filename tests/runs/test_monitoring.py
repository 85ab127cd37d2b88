"""Periodic evaluation, callbacks, TensorBoard and progress bars."""

import json

import pytest
from run_helpers import TINY, read_metrics, read_outcome, read_scalars, read_summary, train_toy
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

import rhucrl

pytestmark = pytest.mark.usefixtures("no_reports")


def train(out, *overrides, **arguments):
    return rhucrl.train(None, *TINY, *overrides, out=out, **{"progress": False, **arguments})


@pytest.mark.parametrize("algorithm", ["rhucrl", "rlspi"])
def test_periodic_evaluation_does_not_change_the_training(tmp_path, algorithm):
    train(tmp_path / "plain", episodes=4, algorithm=algorithm)
    train(tmp_path / "watched", episodes=4, algorithm=algorithm, evaluation_interval=2)
    expected, actual = read_outcome(tmp_path / "plain"), read_outcome(tmp_path / "watched")
    evaluated = [row for row in actual["metrics"][0] if "eval/robust_return" in row]
    assert [row["episode"] for row in evaluated] == [2, 4]
    for row in evaluated:
        assert row.pop("eval/robust_return") <= row.pop("eval/nominal_return") < 0
    for key in "seeds", "metrics", "policies":
        assert actual[key] == expected[key]
    groups = {tag.partition("/")[0] for tag, _, _ in read_scalars(tmp_path / "watched/seed_0")}
    assert {"train", "eval", "loss"} <= groups <= {"train", "eval", "model", "loss"}


def test_callback_gets_each_episode_and_stops_the_run_with_false(tmp_path):
    rows = []

    def stop_after_two(metrics):
        rows.append(metrics)
        return metrics["episode"] < 2

    train(tmp_path / "stopped", episodes=50, num_seeds=2, callback=stop_after_two)
    train(tmp_path / "short", episodes=2, num_seeds=2)
    assert [(row["episode"], row["seed"]) for row in rows] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert rows[-1]["return"] == read_metrics(tmp_path / "stopped/seed_1")[-1]["return"]
    assert read_summary(tmp_path / "stopped")["episodes"] == 2
    assert read_outcome(tmp_path / "stopped") == read_outcome(tmp_path / "short")


def test_exception_from_a_callback_propagates_and_leaves_a_resumable_run(tmp_path):
    class Pruned(Exception):
        pass

    def prune(metrics):
        if metrics["episode"] == 3:
            raise Pruned

    with pytest.raises(Pruned):
        train(tmp_path / "pruned", episodes=4, callback=prune)
    assert read_summary(tmp_path / "pruned")["status"] == "running"
    rows = []
    train(tmp_path / "pruned", episodes=4, callback=rows.append)
    train(tmp_path / "uninterrupted", episodes=4)
    assert [row["episode"] for row in rows] == [4]
    assert read_outcome(tmp_path / "pruned") == read_outcome(tmp_path / "uninterrupted")


def test_hparams_tab_sorts_runs_by_a_setting_and_shows_their_results(tmp_path):
    """Through TensorBoard's own backend. `threads` is a number in two runs and None in one."""
    results = {
        threads: train_toy(tmp_path / name, "evaluate=true", f"threads={threads}", f"seed={seed}")
        for seed, (name, threads) in enumerate([("a", "null"), ("b", 2), ("c", 1)])
    }
    multiplexer = plugin_event_multiplexer.EventMultiplexer()
    multiplexer.AddRunsFromDirectory(str(tmp_path)).Reload()
    provider = data_provider.MultiplexerDataProvider(multiplexer, str(tmp_path))
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        col_params=[{"hparam": "threads", "order": api_pb2.ORDER_ASC}],
        allowed_statuses=[api_pb2.STATUS_SUCCESS],
        slice_size=10,
    )
    groups = list_session_groups.Handler(context.RequestContext(), backend, "", request).run()
    returns = [
        metric.value
        for group in groups.session_groups
        for metric in group.metric_values
        if metric.name.tag == "eval/final_robust_return"
    ]
    assert returns == pytest.approx([results[key].robust_return for key in (1, 2, "null")])


def test_non_finite_metric_is_written_as_null(tmp_path):
    def add_nan(trainer):
        trainer.extra_metrics = {"loss/critic": float("nan")}

    train_toy(tmp_path, before_step=add_nan)
    line = (tmp_path / "seed_0/metrics.jsonl").read_text().splitlines()[0]
    assert json.loads(line)["loss/critic"] is None


def test_each_long_phase_shows_the_time_left(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rhucrl.runs.progress.PHASE_BAR_DELAY_SECONDS", 0)
    train(tmp_path / "quiet", evaluate=True)
    assert capsys.readouterr().err == ""
    train(tmp_path / "shown", evaluate=True, progress=True)
    lines = capsys.readouterr().err.splitlines()
    for phase in "Training", "Auditing":
        assert any(line.startswith(f"{phase}: 100%") and " left" in line for line in lines)
