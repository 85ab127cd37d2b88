import dataclasses
import math
import random
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir

from rhucrl import InputError
from rhucrl.cli import main
from rhucrl.config.assignments import parse_override
from rhucrl.config.composer import Composer
from rhucrl.config.presets import GROUPS
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.summary import Summary
from rhucrl.settings.identity import compute_settings_hash, find_differences
from rhucrl.settings.migrations import REMOVED_SETTINGS
from rhucrl.settings.run import AuditRunSettings, TrainSettings

COMPOSER = Composer()  # shared, because it caches the presets
STORED_RUNS = sorted(Path(__file__).parents[1].glob("runs/stored/format_*/*"))


def compose_settings(*overrides, kind=TrainSettings, composer=COMPOSER):
    return composer.compose_settings(kind, [parse_override(text) for text in overrides])


@pytest.fixture
def compose_with_file(tmp_path):
    def compose_file(text, *overrides):
        (tmp_path / "mine.yaml").write_text(text)
        return compose_settings(f"config={tmp_path}/mine.yaml", *overrides)

    return compose_file


def store_run(path, settings):
    path.mkdir(exist_ok=True)
    RunDirectory(path).write_summary(Summary(settings.kind))
    RunDirectory(path).write_settings(settings)
    return f"config={path}/config.yaml"


def test_the_default_experiment():
    default = compose_settings()
    assert (default.label, default.model.name) == ("pendulum-noisy_action-rhucrl", "ensemble")
    assert default.adversary.strength == 0.3


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in GROUPS for name in COMPOSER.presets.list_options(group)],
)
def test_every_preset_is_valid_and_knows_its_name(group, name):
    columns = "data.path=a.csv", "data.observations=[x]", "data.actions={u:[0,1]}", "data.reward=r"
    settings = compose_settings(f"{group}={name}", *(columns if name == "logs" else ()))
    assert getattr(settings, group).name == name


def test_an_env_brings_its_adversary_and_algorithm_unless_told_otherwise():
    assert compose_settings("env=cartpole").label == "cartpole-parameter-rlspi"
    assert compose_settings("algorithm=lspi", "adversary=none", "env=cartpole").label.endswith(
        "none-lspi"
    )
    assert compose_settings("env=hopper").adversary.bodies == ["torso"]
    assert compose_settings("env=hopper", "adversary=noisy_action").adversary.bodies == []


def test_the_algorithm_wins_over_the_env_and_the_user_over_both(tmp_path):
    for group, discount in [("env", 0.5), ("algorithm", 0.6)]:
        (tmp_path / group).mkdir()
        text = f"\ufeff# @package _global_\r\nlearner:\r\n  discount: {discount}\r\n"
        (tmp_path / group / "mine.yaml").write_bytes(text.encode())
    (tmp_path / "file.yaml").write_text("learner.discount: 0.7")
    layers = ["env=mine", "algorithm=mine", f"config={tmp_path}/file.yaml", "learner.discount=0.8"]
    for count, discount in enumerate([0.5, 0.6, 0.7, 0.8], start=1):
        settings = compose_settings(*reversed(layers[:count]), composer=Composer(tmp_path))
        assert settings.learner.discount == discount


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learner.batch_sise=3", "did you mean learner.batch_size"),
        ("+learner.batch_sise=3", "did you mean learner.batch_size"),
        ("++sed=3", "did you mean seed"),
        ("episodes=-1", "episodes must be positive"),
        ("episodes=2.5", "episodes must be a whole number"),
        ("episodes=null", "episodes must be a whole number"),
        ("seed=true", "seed must be a whole number"),
        ("seed=???", "seed"),
        ("num_seeds=1e9", "num_seeds must be between"),
        ("learner.learning_rate=nan", "learner.learning_rate must be positive"),
        ("learner.agent_hidden=3", "must be a list"),
        ("learner.agent_hidden=[1", "can't read"),
        ("learner=3", "is a section"),
        ("env=hoper", "choose from ant,"),
        ("env.name=hoper", "unknown env 'hoper'"),
        ("device=gpu", "device must be"),
        ("algorithm=sac,rhucrl", "add -m"),
        ("hydra/launcher=submitit_slurm", "add -m"),
        ("seed=range(0,100000000)", "the limit is 10,000"),
        ("seed=shuffle(range(0,1e12))", "the limit is 10,000"),
        ("seed=range(0,5,0)", "no fixed number"),
        ("model=mine", "module:Class"),
        ("algorithm=mine:Class", "unknown algorithm"),
        ("episodes", "key=value"),
        ("config=nowhere.yaml", "can't read nowhere.yaml"),
    ],
)
def test_bad_overrides_are_named(override, message):
    with pytest.raises(InputError, match=message):
        compose_settings(override)


def test_mappings_take_new_entries_or_are_replaced_whole():
    hopper = ["env=hopper", "adversary=parameter"]
    added = compose_settings(*hopper, "adversary.ranges.gravity=[1,2]").adversary.ranges
    assert added["gravity"] == [1.0, 2.0] and "mass" in added
    assert list(compose_settings(*hopper, "adversary.ranges={gravity:[1,2]}").adversary.ranges) == [
        "gravity"
    ]
    dotted = compose_settings(*hopper, "adversary.ranges.motor.gain=[1,2]").adversary.ranges
    assert dotted["motor.gain"] == [1.0, 2.0]
    kwargs = compose_settings("env.kwargs.g=9.0", "+env.kwargs.file=/tmp/modèle.xml").env.kwargs
    assert repr(kwargs) == "{'g': 9.0, 'file': '/tmp/modèle.xml'}"


def test_a_variant_may_have_a_name_of_its_own():
    variant = compose_settings("algorithm.name=mine", "algorithm=sac").algorithm
    assert (variant.name, variant.games) == ("mine", ["real"])


def test_paths_are_taken_as_typed():
    assert compose_settings("out=mes données/a=1,b=2 (final)").out == "mes données/a=1,b=2 (final)"


@pytest.mark.parametrize(
    "text",
    [
        "adversary: physics\nadversary.strength: 0.1\nepisodes: 100000\n",
        "\ufeffadversary:\r\n  name: physics\r\n  strength: 1e-1\r\nepisodes: 1e5\r\n",
        "# @package _global_\ndefaults:\n  - override /adversary: physics\n  - _self_\n"
        "adversary: {strength: .1}\nepisodes: '1.0E+5'  # beaucoup d'épisodes",
    ],
)
def test_files_work_as_people_save_them(tmp_path, text):
    path = tmp_path / "mes réglages, v2.yaml"
    path.write_bytes(text.encode())
    expected = compose_settings("adversary=physics", "adversary.strength=0.1", "episodes=100000")
    assert compose_settings(f"config={path}") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "duplicate key seed, in line 2"),
        (b"learner:\n\tdiscount: 0.9\n", "line 2"),
        (b"- seed: 1\n", "key: value"),
        (b"seed=1\n", "key: value"),
        (b"3\n", "key: value"),
        (b"adversary.strength: 0,3\n", "must be a number, not '0,3'"),
        (b"learner:\n  discont: 0.9\n", "did you mean learner.discount"),
        (b"config: mine.yaml\n", "includes itself"),
        (b"when: {env=hoper: {seed: 1}}\n", "unknown env 'hoper'"),
        ("seed: 1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        compose_settings(f"config={tmp_path}/mine.yaml")


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("episodes", "050", 50),
        ("episodes", "1e5", 100_000),
        ("episodes", "400_000", 400_000),
        ("seed", "4294967295", 2**32 - 1),
        ("out", "2027_01_06", "2027_01_06"),
        ("out", "2027-01-06", "2027-01-06"),
        ("out", "1:30", "1:30"),
        ("out", "1.10", "1.10"),
        ("out", "no", "no"),
        ("out", "null", None),
        ("out", "'null'", "null"),
        ("env.id", "1e5", "1e5"),
        ("env.id", "true", "true"),
        ("evaluate", "no", False),
        ("evaluate", "On", True),
        ("env.horizon", "null", None),
        ("adversary.strength", "1e-1", 0.1),
        ("audit.strengths", "[.5, 1, 010]", [0.5, 1.0, 10.0]),
        *(
            ("env.kwargs.x", text, expected)
            for text, expected in [
                ("no", False),
                ("YES", True),
                ("off", False),
                ("'no'", "no"),
                ("050", 50),
                ("'050'", "050"),
                ("1e5", 100_000.0),
                ("-.inf", -math.inf),
                ("1:30", "1:30"),
                ("0x10", "0x10"),
                ("2027-01-06", "2027-01-06"),
                ("null", None),
                ("~", None),
                ("[no, 'no', 010, 2.5]", [False, "no", 10, 2.5]),
                ("{on: off, 1: [yes]}", {"on": False, 1: [True]}),
                ("${episodes}", 7),
            ]
        ),
    ],
)
def test_a_file_and_the_command_line_agree(compose_with_file, key, text, expected):
    base = ["episodes=7"] * (key != "episodes")
    from_file = compose_with_file(f"{key}: {text}", *base)
    assert from_file == compose_settings(f"{key}={text}", *base)
    value = dataclasses.asdict(from_file)
    for name in key.split("."):
        value = value[name]
    assert repr(value) == repr(expected)


def test_a_sexagesimal_is_no_number(compose_with_file):
    with pytest.raises(InputError, match="episodes must be a whole number, not '1:30'"):
        compose_with_file("episodes: 1:30")


def test_a_runs_config_reproduces_its_settings(tmp_path):
    """Also with text that resembles other types, and with a label in place of a preset's name."""
    generator = random.Random(0)
    texts = ["".join(generator.choices("019.e_-:x", k=generator.randint(1, 4))) for _ in range(300)]
    texts += ["nan", "inf", "No", "ON", "null", "~", "", " 1", "2027-01-06", "é", "a: b", "[1]"]
    settings = compose_settings("algorithm=sac", "algorithm.name=mine", "env.id=089")
    settings.env.kwargs = {"texts": texts, "other": [1e-7, math.inf, None, True, {1: "1", "on": 2}]}
    assert repr(compose_settings(store_run(tmp_path, settings))) == repr(settings)


def test_edits_to_a_runs_config_are_read_as_typed(tmp_path):
    override = store_run(tmp_path, compose_settings("episodes=7"))
    path = tmp_path / "config.yaml"
    path.write_text(path.read_text().replace("\nepisodes: 7", "\nepisodes: 050"))
    assert compose_settings(override).episodes == 50


@pytest.mark.parametrize("run", STORED_RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_config_gives_the_runs_settings(run):
    settings = compose_settings(f"config={run}/config.yaml")
    assert find_differences(settings, RunDirectory(run).read_settings()) == {}


def test_a_removed_setting_names_its_upgrade_step(monkeypatch):
    monkeypatch.setitem(REMOVED_SETTINGS, "learner.retired", "set learner.other")
    for override in "learner.retired=1", "learner.retired.inner=1":
        with pytest.raises(InputError, match=r"learner\.retired was removed; set learner\.other"):
            compose_settings(override)


def test_commented_out_sections_are_empty(compose_with_file):
    keys = ["defaults", "learner", "adversary", "env.kwargs", "hydra", "when", "config"]
    text = "".join(f"{key}:\n  # a: 1\n" for key in keys) + "model:\n  ensemble:\n    # steps: 1"
    assert compose_with_file(text, "env=ant") == compose_settings("env=ant")


def test_a_users_preset_is_read_like_their_files(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/mine.yaml").write_text(
        "# @package _global_\ndefaults: [ant, _self_]\nepisodes: 050\nenv:\n  # horizon: 1"
    )
    settings = compose_settings("env=mine", composer=Composer(tmp_path))
    assert settings == compose_settings("env=ant", "episodes=50")


def test_a_files_values_outlast_its_presets(compose_with_file, caplog):
    text = (
        "env: {name: hopper, horizon: 50}\nmodel: {name: gp, coverage: 0.8}\n"
        "adversary: {name: physics, strength: 0.15, parameters: [mass]}"
    )
    presets = ["env=walker2d", "model=ensemble", "adversary=parameter"]
    values = ["env.horizon=50", "model.coverage=0.8", "adversary.strength=0.15"]
    expected = compose_settings(*presets, *values, "adversary.parameters=[mass]")
    assert compose_with_file(text, *presets) == expected
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "preset", "ignored"),
    [
        ("adversary: {name: force, strength: 50}", "adversary=physics", "adversary.strength=50"),
        ("adversary: {name: force, bodies: [a]}", "adversary=physics", "adversary.bodies=['a']"),
        ("env: {name: gym, id: Mine-v0}", "env=hopper", "env.id=Mine-v0"),
        ("algorithm: {name: sac, games: [real]}", "algorithm=rhucrl", "algorithm.games=['real']"),
    ],
)
def test_a_value_that_does_not_fit_is_logged(compose_with_file, caplog, text, preset, ignored):
    assert compose_with_file(text, preset) == compose_settings(preset)
    (message,) = caplog.messages
    assert ignored in message and "mine.yaml" in message and preset in message


def test_the_order_of_overrides_drops_no_value(compose_with_file):
    assert compose_with_file("env: hopper", "env.id=Mine-v0", "env=gym").env.id == "Mine-v0"


def test_conditional_values(compose_with_file):
    text = "when:\n  env=pendulum: {seed: 1}\n  env=ant: {seed: 2}\n  env=hopper:"
    cases = [], ["env=ant"], ["env=hopper"], ["seed=9"]
    assert [compose_with_file(text, *overrides).seed for overrides in cases] == [1, 2, 0, 9]


def test_plugins_are_named_by_import_path(compose_with_file, tmp_path):
    overrides = ["env=hopper", "adversary=mine:Wind", "adversary.kwargs.gusty=yes"]
    settings = compose_settings(*overrides)
    adversary = settings.adversary
    assert (adversary.name, adversary.kwargs, adversary.bodies) == (
        "mine:Wind",
        {"gusty": True},
        [],
    )
    assert adversary.strength > 0
    text = "env: hopper\nadversary:\n  name: mine:Wind\n  kwargs: {gusty: yes}"
    assert compose_with_file(text) == settings
    assert compose_settings(store_run(tmp_path / "run", settings)) == settings


def test_a_users_hydra_app_is_left_intact(tmp_path):
    (tmp_path / "app.yaml").write_text("answer: 42")
    with initialize_config_dir(str(tmp_path), version_base=None):
        assert compose_settings("env=hopper", composer=Composer()).env.id == "Hopper-v5"
        assert compose("app").answer == 42


def test_show_prints_a_file_that_gives_the_same_settings(compose_with_file, capsys):
    overrides = ["env=ant", "env.kwargs.x='1e5'"]
    assert main(["train", *overrides, "--show"]) == 0
    shown = capsys.readouterr().out
    assert yaml.safe_load(shown)["env"]["id"] == "Ant-v5"
    assert compose_with_file(shown) == compose_settings(*overrides)


def test_an_audits_config_does_not_pin_the_policys_digest(tmp_path):
    policy = tmp_path / "policy.pt2"
    policy.write_text("first")
    settings = compose_settings(f"policy={policy}", kind=AuditRunSettings)
    override = store_run(tmp_path / "audit", settings)
    assert compose_settings(override, kind=AuditRunSettings) == settings
    policy.write_text("second")
    assert compose_settings(override, kind=AuditRunSettings).inputs != settings.inputs


def test_an_audit_has_its_own_keys():
    settings = compose_settings(
        "policy=a:b", "fail_below=-400", "audit.strengths=[0.1]", kind=AuditRunSettings
    )
    assert settings.audit.threshold == -400
    with pytest.raises(InputError, match="name the policy"):
        compose_settings(kind=AuditRunSettings)
    with pytest.raises(InputError, match=r"did you mean audit\.episodes"):
        compose_settings("policy=a:b", "episodes=3", kind=AuditRunSettings)


def test_a_run_is_still_the_same_run_after_settings_are_added_or_removed():
    @dataclass
    class Later(TrainSettings):
        novelty: float = 0.5

    now = compose_settings()
    stored = dataclasses.asdict(now) | {"retired": 1}
    later = Later(**vars(now))
    assert find_differences(later, stored) == {}
    assert compute_settings_hash(Later, dataclasses.asdict(later)) == compute_settings_hash(
        TrainSettings, stored
    )
    assert find_differences(Later(**vars(now), novelty=0.7), stored) == {"novelty": (0.5, 0.7)}
    assert find_differences(compose_settings("episodes=999", "device=cpu", "out=x"), stored) == {}
    assert find_differences(compose_settings("seed=1"), stored) == {"seed": (0, 1)}


@pytest.mark.parametrize("override", ["env.id={}:A-v0", "adversary={}:A", "env.wrappers=[{}:A]"])
def test_an_audit_imports_no_module_from_the_audited_run(tmp_path, monkeypatch, override):
    monkeypatch.chdir(tmp_path)
    run = tmp_path / "run"
    (run / "seed_0").mkdir(parents=True)
    for path in run / "seed_0/policy.pt2", run / "bundled.py", tmp_path / "mine.py":
        path.touch()
    audit = "policy=run/seed_0"
    store_run(run, compose_settings(override.format("mine")))
    assert "mine:A" in repr(compose_settings(audit, kind=AuditRunSettings))
    store_run(run, compose_settings(override.format("run.bundled")))
    with pytest.raises(InputError, match=r"bundled\.py.*audit\.trust_policy=true"):
        compose_settings(audit, kind=AuditRunSettings)
    trusting = compose_settings(audit, "audit.trust_policy=true", kind=AuditRunSettings)
    assert "run.bundled:A" in repr(trusting)
