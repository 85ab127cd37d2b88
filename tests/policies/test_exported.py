"""`.pt2` and ONNX files act as the exported module does, and loading them runs no code."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from policy_helpers import (
    OBSERVATIONS,
    CreatesMarker,
    compute_actions,
    load,
    make_task,
    run_sequences,
    sample_sequences,
)
from torch import nn

from rhucrl.errors import InputError
from rhucrl.policies import describe_signals, is_policy_file_intact, load_exported_policy
from rhucrl.policies.onnx_format import convert_to_onnx
from rhucrl.runs.export import export_policy, export_run

STORED_RUNS = Path(__file__).parents[1] / "runs" / "stored" / "format_1"


class History(nn.Module):
    """The action is the sum of the first component of the last three observations."""

    state_size = 2

    def forward(self, observation, state):
        history = torch.cat([observation[:, :1], state], 1)
        return history.sum(1, keepdim=True), history[:, :2]


class ManyOperators(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8))
        self.cell, self.scale = nn.LSTM(4, 4, batch_first=True), torch.tensor([2.0])

    def forward(self, observation):
        with torch.no_grad():
            hidden = self.layers(observation).view(observation.shape[0], 2, 4)
        hidden = self.cell(hidden)[0].reshape(observation.shape[0] * 2, 4).view(-1, 8)
        best, index = hidden.softmax(-1)[:, [0, 3]].max(1)
        best = torch.where((index > 0) & (best > 0), best, -best).clamp(-torch.inf, 5)
        return (best.double() + torch.ones(observation.shape[0])).float()[:, None] * self.scale


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    module, path = nn.Linear(3, 1), tmp_path_factory.mktemp("exported") / "policy.pt2"
    export_policy(module, 3, path)
    return module(OBSERVATIONS).detach().numpy(), path


def rewrite_archive(source, destination, edit):
    """`edit` modifies a dictionary of the members, in which JSON files are parsed."""
    with zipfile.ZipFile(source) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    members |= {name: json.loads(each) for name, each in members.items() if name.endswith(".json")}
    edit(members)
    with zipfile.ZipFile(destination, "w") as archive:
        for name, each in members.items():
            archive.writestr(f"archive/{name}", json.dumps(each) if type(each) is dict else each)
    return destination


@pytest.mark.parametrize("name", ["ensemble", "rlspi"])
def test_stored_policy_matches_torch(name):
    path = STORED_RUNS / name / "seed_0" / "policy.pt2"
    policy = load_exported_policy(path)
    observations = torch.randn(50, policy.observation_size, generator=torch.manual_seed(0))
    assert torch.equal(policy(observations), torch.export.load(path).module()(observations))


@pytest.mark.parametrize("dynamic_shapes", [({0: torch.export.Dim.AUTO},), None])
def test_foreign_program_matches_its_module(dynamic_shapes, tmp_path):
    module = ManyOperators().eval()
    program = torch.export.export(module, (torch.zeros(2, 3),), dynamic_shapes=dynamic_shapes)
    torch.export.save(program, tmp_path / "policy.pt2")
    actions = compute_actions(load(tmp_path / "policy.pt2"))
    assert actions == pytest.approx(module(OBSERVATIONS).detach().numpy(), abs=1e-5)


def test_modules_of_one_structure_keep_their_own_weights_and_constants(tmp_path):
    for index, limit in enumerate([0.1, 0.1, 0.2]):
        module = nn.Sequential(nn.Linear(3, 8), nn.Hardtanh(-limit, limit), nn.Linear(8, 1))
        export_policy(module, 3, tmp_path / f"{index}.pt2")
        loaded = torch.export.load(tmp_path / f"{index}.pt2").module()
        assert torch.equal(loaded(OBSERVATIONS), module(OBSERVATIONS))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numpy_and_single_observations(exported, dtype):
    expected, policy = exported[0], load_exported_policy(exported[1])
    observations = OBSERVATIONS.numpy().astype(dtype)
    for index in (slice(None), 1):
        actions = policy(observations[index])
        assert isinstance(actions, np.ndarray) and actions.shape == expected[index].shape
        assert actions == pytest.approx(expected[index], abs=1e-6)
        assert policy(torch.tensor(observations[index])).numpy() == pytest.approx(actions)


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_stateful_module(suffix, tmp_path):
    export_policy(History(), 3, path := tmp_path / "policy.pt2")
    if suffix == ".onnx":
        content = convert_to_onnx(load_exported_policy(path), describe_signals(make_task()))
        (path := path.with_suffix(suffix)).write_bytes(content)
    sequences = sample_sequences()
    totals = nn.functional.pad(sequences[..., :1].cumsum(0), (0, 0, 0, 0, 3, 0)).numpy()
    assert run_sequences(load(path), sequences) == pytest.approx(totals[3:] - totals[:-3], abs=1e-6)


@pytest.mark.parametrize(("name", "env"), [("ensemble", "Pendulum-v1"), ("rlspi", "CartPole-v1")])
def test_onnx_file_matches_stored_policy(name, env, tmp_path):
    source, task = STORED_RUNS / name / "seed_0" / "policy.pt2", make_task(env)
    path = tmp_path / "policy.onnx"
    path.write_bytes(convert_to_onnx(load_exported_policy(source), describe_signals(task)))

    observations = torch.randn(50, task.observation_size, generator=torch.manual_seed(0))
    expected = torch.export.load(source).module()(observations).numpy().reshape(50, 1)
    assert compute_actions(load(path, env), observations) == pytest.approx(expected, abs=1e-5)
    model = onnx.load(path)
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == [
        "observation",
        "action",
    ]
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    low, high = (-2, 2) if name == "ensemble" else (0, 1)
    assert metadata["actions"] == [{"name": "action", "low": low, "high": high}]
    assert b".py" not in path.read_bytes()


def test_export_of_a_run(tmp_path):
    run = shutil.copytree(STORED_RUNS / "gp", tmp_path / "run")
    path = export_run(run, tmp_path / "deployed" / "policy.onnx", seed=0)
    expected = torch.export.load(run / "seed_0" / "policy.pt2").module()(OBSERVATIONS).numpy()
    assert list(path.parent.iterdir()) == [path]
    assert compute_actions(load(path)) == pytest.approx(expected, abs=1e-5)
    for arguments, message in [
        ((run, path, "onnx", 7), r"seed=7: its seeds are \[0\]"),
        ((run, path, "tflite"), "format must be onnx"),
        ((run, run / "summary.json"), "an .onnx file"),
        ((tmp_path / "absent", path), "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            export_run(*arguments)


def test_onnx_parity_check_detects_a_difference(exported):
    policy = load_exported_policy(exported[1])
    policy.register_forward_hook(lambda *call: call[2] + (not torch.compiler.is_exporting()))
    with pytest.raises(InputError, match="differs from the policy"):
        convert_to_onnx(policy, describe_signals(make_task()))


def test_foreign_onnx_file(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        policy (double[1, 3] x) => (double[1, 1] y) { y = MatMul(x, gains) }"""
    )
    gains, path = np.array([[1.0], [2.0], [3.0]]), tmp_path / "policy.onnx"
    model.graph.initializer.append(onnx.numpy_helper.from_array(gains, "gains"))
    onnx.save(model, path)
    assert compute_actions(load(path)) == pytest.approx(OBSERVATIONS.numpy() @ gains, abs=1e-6)

    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="self-contained"):
        load(path)


def test_pickled_weight_needs_trust(exported, tmp_path):
    marker = tmp_path / "marker"
    weight = load_exported_policy(exported[1]).state_dict()["program.tensor_0"]
    weight = nn.Parameter(weight)
    weight.payload = CreatesMarker(marker)
    torch.save(weight, tmp_path / "weight.pt")

    def add_pickle(members):
        entry = members["data/weights/model_weights_config.json"]["config"]["weight"]
        entry["use_pickle"] = True
        members[f"data/weights/{entry['path_name']}"] = (tmp_path / "weight.pt").read_bytes()

    path = rewrite_archive(exported[1], tmp_path / "policy.pt2", add_pickle)
    with pytest.raises(InputError, match=r"pathlib.*audit\.trust_policy=true"):
        load(path)
    assert not marker.exists()
    assert compute_actions(load(path, trust_policy=True)) == pytest.approx(exported[0])
    assert marker.exists()


def test_example_inputs_guards_and_shape_expressions_are_not_evaluated(exported, tmp_path):
    marker = tmp_path / "marker"
    code = f"__import__('pathlib').Path({str(marker)!r}).touch()"

    def add_payloads(members):
        members["data/sample_inputs/model.pt"] = pickle.dumps(CreatesMarker(marker))
        members["models/model.json"]["guards_code"] = [code]
        tensors = members["models/model.json"]["graph_module"]["graph"]["tensor_values"]
        tensors["input"]["sizes"][0]["as_expr"]["expr_str"] = code

    path = rewrite_archive(exported[1], tmp_path / "policy.pt2", add_payloads)
    assert compute_actions(load(path)) == pytest.approx(exported[0])
    assert not marker.exists()


@pytest.mark.parametrize(
    "target", ["torch.load", "torch.ops.aten.from_file.default", "torch.ops.aten.save.default"]
)
def test_operator_outside_the_allowlist_is_refused(exported, target, tmp_path):
    def replace_operator(members):
        members["models/model.json"]["graph_module"]["graph"]["nodes"][0]["target"] = target

    path = rewrite_archive(exported[1], tmp_path / "policy.pt2", replace_operator)
    with pytest.raises(InputError, match=rf"{target}.*audit\.trust_policy=true"):
        load(path)


def test_damaged_file_is_detected(exported, tmp_path):
    content, path = exported[1].read_bytes(), tmp_path / "policy.pt2"
    assert is_policy_file_intact(exported[1]) and not is_policy_file_intact(path)
    for damaged in (b"", content[:-100], content.replace(b"aten.linear", b"aten.linEar")):
        path.write_bytes(damaged)
        assert not is_policy_file_intact(path)
        with pytest.raises(InputError, match="truncated or damaged"):
            load(path)


def test_unusable_file_is_refused(exported, tmp_path):
    (tmp_path / "weights.pt").touch()
    (tmp_path / "notes.onnx").write_text("notes")
    for path, message in [
        (tmp_path / "absent.pt2", "no policy file"),
        (tmp_path / "weights.pt", "must be a torch.export"),
        (tmp_path / "notes.onnx", "can't load"),
    ]:
        with pytest.raises(InputError, match=message):
            load(path)
    with pytest.raises(InputError, match="doesn't fit the environment"):
        load(exported[1], "CartPole-v1")
    with pytest.raises(InputError, match="applies only"):
        load(exported[1], vec_normalize="statistics.pkl")
