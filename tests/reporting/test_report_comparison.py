import json
from pathlib import Path

import pytest
from report_files import ParsedPage, read_column, read_csv, read_figure_texts
from synthetic_runs import make_audit_sweeps, make_seed_entry, write_metrics, write_run

from rhucrl.errors import InputError
from rhucrl.reporting import write_report

FIGURES = "figures/pendulum-noisy-action-"


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report"


def test_a_sweep_gives_its_table_and_figures(runs, out):
    for name, factor in (("rhucrl", 1), ("sac", 3)):
        for strength in (0.1, 0.3):
            settings = {"algorithm.name": name, "adversary.strength": strength}
            for seed, cost in enumerate([100, 900, 1100, 9000]):  # their IQM is 1000
                entry = make_seed_entry(seed, -cost * factor * strength)
                write_run(runs / f"{name}-{strength}-{seed}", [entry], settings)
    page = ParsedPage(write_report([runs], out))
    assert read_column(out / "results.csv", "robust_return") == pytest.approx(
        [-100, -300, -300, -900]
    )
    assert read_column(out / "results.csv", "seeds") == [4] * 4
    curve = out / f"{FIGURES}return-against-strength.csv"
    assert read_column(curve, "Robust return") == pytest.approx([-100, -300, -300, -900])
    assert read_column(curve, "Adversary strength") == [0.1, 0.3, 0.1, 0.3]
    for title in ("Learning curve", "Nominal and robust return", "Calibration"):
        assert {"RH-UCRL", "SAC"} <= set(page.figures[f"{title}, strength 0.3"])
    assert all(source.startswith("data:") for source in page.sources)
    assert all((out / link).is_file() for link in page.links if not link.startswith("#"))
    pdf = curve.with_suffix(".pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf


def test_curves_and_maps_hold_the_pooled_numbers(runs, out):
    run = write_run(
        runs,
        [
            make_seed_entry(0, **make_audit_sweeps(100)),
            make_seed_entry(1, **make_audit_sweeps(300)),
        ],
    )
    for seed in (0, 1):
        rows = [
            {"env_steps": step, "return": step + 2 * seed, "coverage/90": fraction}
            for step, fraction in ((10, 0.0), (20, 0.7 + seed / 10))
        ]
        (run / f"seed_{seed}/metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write_report([runs], out)
    assert read_column(out / f"{FIGURES}learning-curve.csv", "Training return") == [11, 21]
    assert read_column(out / f"{FIGURES}calibration.csv", "Coverage observed") == [
        pytest.approx(0.75)
    ]
    for row in read_csv(out / f"{FIGURES}return-against-mass.csv"):
        assert float(row["Return"]) == pytest.approx(-200 * float(row["mass"]) ** 2)
    cells = read_csv(out / f"{FIGURES}return-over-mass-and-gravity-rhucrl.csv")
    assert len(cells) == 50
    for mass, gravity, value in (map(float, cell.values()) for cell in cells):
        assert value == pytest.approx(-200 * mass * gravity)


def test_a_group_has_a_breaking_point_only_if_all_its_seeds_broke(runs, out):
    for policy, points in (("a", [0.25, 0.75]), ("b", [0.25, None])):
        seeds = [make_seed_entry(seed, breaking_point=point) for seed, point in enumerate(points)]
        write_run(runs / policy, seeds, {"policy": policy}, kind="audit")
    write_report([runs], out)
    assert [row["breaking_point"] for row in read_csv(out / "results.csv")] == ["0.5", ""]


def test_a_map_of_three_parameters_shows_the_worst_of_the_third(runs, out):
    points = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    returns = [a + 2 * b - 10 * c for a, b, c in points]
    grid = {"names": ["a", "b", "c"], "points": points, "returns": returns}
    write_run(runs, [make_seed_entry(0, parameter_map=grid)], {"policy": "p"}, kind="audit")
    write_report([runs], out)
    assert read_column(out / f"{FIGURES}return-over-a-and-b-p.csv", "Return") == [-10, -8, -9, -7]


def test_runs_that_cannot_be_counted_are_listed(runs, out):
    failed_seed = {"seed": 1, "status": "failed", "error": "diverged"}
    write_run(
        runs / "good", [make_seed_entry(0, -1.0), failed_seed, {"seed": 2, "status": "finished"}]
    )
    write_run(runs / "repeat", [make_seed_entry(0, -1.0)])
    write_run(runs / "running", [make_seed_entry(3, -9.0)], status="running")
    write_metrics(write_run(runs / "crashed", [], {"algorithm.name": "sac"}, status="failed"), 0, 1)
    (write_run(runs / "refused", [], status="failed", error="bad key") / "config.yaml").unlink()
    (runs / "killed" / ".hydra").mkdir(parents=True)
    page = ParsedPage(write_report([runs], out))
    assert {(row["run"], row["seed"], row["status"]) for row in read_csv(out / "problems.csv")} == {
        *(("good", "1", "failed"), ("good", "2", "not evaluated"), ("repeat", "0", "repeated")),
        *(("running", "", "unfinished"), ("crashed", "", "failed"), ("refused", "", "failed")),
        ("killed", "", "damaged"),
    }
    results = [(row["seeds"], row["robust_return"]) for row in read_csv(out / "results.csv")]
    assert results == [("1", "-1.0"), ("0", "")]
    for expected in ("bad key", "diverged", "after 600 steps", "rhucrl 1 of 4", "sac 0 of 1"):
        assert expected in page.text


def encode_summary(**values):
    summary = {"format": 1, "kind": "train", "status": "finished"}
    return json.dumps(summary | {"seeds": [make_seed_entry(0) | values]}).encode()


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("summary.json", b'{"format": 1, "ki'),
        ("summary.json", b"\xff\x00\xfe"),
        ("summary.json", b"[]"),
        ("summary.json", b'{"format": 99}'),
        ("summary.json", encode_summary(robust_return="high")),
        ("summary.json", encode_summary(robust_return=float("nan"))),
        ("summary.json", encode_summary(parameter_curves={"m": {"values": [1], "returns": []}})),
        ("config.yaml", b""),
        ("config.yaml", b"env: 3"),
        ("config.yaml", b"a: [unclosed"),
        ("config.yaml", b"a: !!python/name:os.getcwd"),
    ],
)
def test_a_damaged_run_is_listed_with_the_file_that_is_invalid(runs, out, file, content):
    (write_run(runs / "bad", [make_seed_entry(0)]) / file).write_bytes(content)
    write_report([runs], out)
    (problem,) = read_csv(out / "problems.csv")
    assert (problem["run"], problem["status"]) == ("bad", "damaged")
    assert problem["reason"].startswith(file)


@pytest.mark.parametrize(
    "name", ["<script>x<b>&amp;", "=1+1", "@SUM(1)", r"$\bad$ {{7*7}}", '_a,"é" 試験']
)
def test_names_stay_text(runs, out, name):
    write_run(runs / name, [make_seed_entry(0, worst_attacker=name)], {"algorithm.name": name})
    write_run(runs / "other", [], status="failed", error=name)
    page = ParsedPage(write_report([runs], out))
    assert not page.tags & {"script", "b"}
    assert page.texts.count(name) == 2
    assert name in read_figure_texts((out / f"{FIGURES}learning-curve.svg").read_bytes())
    escaped = "'" + name if name[0] in "=@" else name
    (seed,) = read_csv(out / "seeds.csv")
    assert seed["run"] == seed["method"] == seed["worst_attacker"] == escaped
    assert seed["robust_return"] == "-300.0"
    assert read_csv(out / f"{FIGURES}learning-curve.csv")[0]["series"] == escaped


def test_unprintable_names_break_no_file_and_name_no_path(runs, out):
    write_run(runs, [make_seed_entry(0)], {"policy": "a\x07b", "env.name": "../../x"}, kind="audit")
    page = ParsedPage(write_report([runs], out))
    assert "a\ufffdb" in page.figures["Nominal and robust return"]
    assert (out / "figures/x-noisy-action-nominal-and-robust-return.svg").is_file()


def test_a_large_grid_search_gets_a_few_figures_and_every_row(runs, out):
    for size in range(1, 41):
        write_run(runs / str(size), [make_seed_entry(0, -size)], {"learner.batch_size": size})
    assert len(ParsedPage(write_report([runs], out)).figures) == 3
    assert read_column(out / "results.csv", "robust_return") == [-size for size in range(1, 41)]
    assert read_column(out / "settings.csv", "learner.batch_size") == list(range(1, 41))


def test_directories_without_runs_are_refused(runs, out):
    with pytest.raises(InputError, match="runs is not a directory"):
        write_report([runs], out)
    runs.mkdir()
    with pytest.raises(InputError, match="runs holds no run"):
        write_report([runs], out)
    assert not out.exists()


def test_a_label_is_text_in_every_format(runs, out):
    label = r"=50% & $\input{x}_<b>"
    write_run(runs / "ours", [make_seed_entry(0, -1500.0), make_seed_entry(1, -1510.0)])
    write_run(runs / "baseline", [make_seed_entry(0)], {"algorithm.name": "maximin_mb"})
    page = ParsedPage(write_report([runs], out, labels={runs / "ours": label}))
    assert label in page.texts
    assert {label, "Maximin-MB", "Return (total reward)"} <= set(
        page.figures["Nominal and robust return"]
    )
    assert [row["method"] for row in read_csv(out / "results.csv")] == ["'" + label, "maximin_mb"]
    assert (out / "results.tex").read_text().splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"\hline",
        r"Method & Seeds & Nominal return & Robust return \\",
        r"\hline",
        r"\multicolumn{4}{l}{\textit{Pendulum, against noisy action at strength 0.3}} \\",
        r"=50\% \& \$\textbackslash{}input\{x\}\_\textless{}b\textgreater{} & 2 of 2 & "
        r"$-150.0$ {\scriptsize $[-150.0, -150.0]$} & $-1505$ {\scriptsize $[-1611, -1399]$} \\",
        r"Maximin-MB & 1 of 1 & $-150.0$ & $-300.0$ \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_plugin_names_appear_in_labels_and_give_safe_file_names(runs, out):
    settings = {"adversary.name": "my_module:Wind", "policy": "my_module:Controller"}
    seed = make_seed_entry(0, strength_unit="m/s", **make_audit_sweeps())
    write_run(runs, [seed | {"parameter_units": {"mass": "kg"}}], settings, kind="audit")
    page = ParsedPage(write_report([runs], out))
    labels = {"my_module:Controller", "Adversary strength (m/s)"}
    assert labels <= set(page.figures["Return against strength of attack"])
    assert "Mass (kg)" in page.figures["Return against mass"]
    assert (out / "figures/pendulum-my-module-wind-return-against-mass.pdf").is_file()
    assert r"my\_module:Wind" in (out / "results.tex").read_text()


def test_a_group_has_its_termination_interval_and_skipped_attackers(runs, out):
    values = {"termination_rate": 0.0, "termination_interval": [0.0, 0.2], "grid_mean": -200.0}
    seeds = [make_seed_entry(n, skipped_attackers={"beam": "no state"}, **values) for n in (0, 1)]
    write_run(runs, seeds, {"policy": "p"}, kind="audit")
    write_report([runs], out)
    (row,) = read_csv(out / "results.csv")
    assert (row["termination_rate_low"], row["termination_rate_high"]) == ("0.0", "0.2")
    assert (row["skipped_attackers"], row["grid_mean"]) == ("beam", "-200.0")
    assert [row["reason"] for row in read_csv(out / "problems.csv")] == ["beam: no state"]


def test_format_1_runs_are_reported_beside_runs_with_derived_settings(runs, out):
    stored = Path(__file__).parents[1] / "runs/stored/format_1"
    write_run(runs, [make_seed_entry(0)], {"learner.discount": None, "episodes": 7})
    write_report([stored / "ensemble", stored / "rarl", runs], out)
    rows = read_csv(out / "results.csv")
    assert [row["method"].split(", ")[:2] for row in rows] == [
        ["rarl", "episodes=3"],
        ["rhucrl", "episodes=3"],
        ["rhucrl", "episodes=7"],
    ]
    assert [row["robust_return"] for row in rows] == ["", "", "-300.0"]
