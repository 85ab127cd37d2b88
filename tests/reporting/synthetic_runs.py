"""Run directories with synthetic numbers, in the format that training and audits write."""

import itertools
import json

import numpy as np
import yaml


def write_run(
    directory, seeds, settings=None, *, kind="train", status="finished", rows=3, **summary
):
    """`seeds` are entries of the summary; `settings` are dotted keys over a small configuration."""
    directory.mkdir(parents=True)
    flat = {
        "seed": seeds[0]["seed"] if seeds else 0,
        "out": str(directory),
        "env.name": "pendulum",
        "adversary.name": "noisy_action",
        "adversary.strength": 0.3,
    }
    if kind == "train":
        flat |= {"num_seeds": len(seeds), "algorithm.name": "rhucrl", "model.name": "ensemble"}
    (directory / "config.yaml").write_text(yaml.safe_dump(nest_settings(flat | (settings or {}))))
    summary = {"format": 1, "kind": kind, "status": status, "seeds": seeds} | summary
    (directory / "summary.json").write_text(json.dumps(summary))
    for seed in seeds if kind == "train" else []:
        write_metrics(directory, seed["seed"], rows, seed.get("robust_return") or -300)
    return directory


def nest_settings(flat):
    tree = {}
    for key, value in flat.items():
        *parents, last = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value
    return tree


def make_seed_entry(seed, robust=-300.0, nominal=-150.0, **values):
    return {
        "seed": seed,
        "status": "finished",
        "env_steps": 4000,
        "nominal_return": nominal,
        "robust_return": robust,
        "nominal_interval": [nominal - 8, nominal + 8],
        "robust_interval": [robust - 15, robust + 15],
        "scored_episodes": 400,
        "confidence": 0.95,
        "worst_attacker": "trained",
        "attackers": {"random": nominal - 10, "constant": nominal - 60, "trained": robust},
    } | values


def make_audit_sweeps(drop=400.0):
    """A strength curve, and returns that fall with mass and gravity."""
    values = np.linspace(0.5, 1.5, 7).tolist()
    points = [*itertools.product(values, values), (1.45, 1.42)]
    returns = {s: -150 - 10 * drop * s**2 for s in (0, 0.1, 0.2, 0.3, 0.4)}
    return {
        "strength_curve": [
            {"strength": s, "robust_return": r, "robust_interval": [r - 20, r + 20]}
            for s, r in returns.items()
        ],
        "threshold": -410.0,
        "breaking_point": 0.25,
        "parameter_curves": {
            "mass": {"values": values, "returns": [-drop * v**2 for v in values], "nominal": 1.0}
        },
        "parameter_map": {
            "names": ["mass", "gravity"],
            "points": points,
            "returns": [-drop * mass * gravity for mass, gravity in points],
        },
    }


def write_metrics(directory, seed, rows, final=-300.0):
    random = np.random.default_rng(seed)
    lines = []
    for episode in range(1, rows + 1):
        value = final - 900 * np.exp(-4 * episode / rows)
        row = {
            "episode": episode,
            "env_steps": 200 * episode,
            "return": value + random.normal(0, 60),
            "optimistic_value": value / 4 + 30,
            "pessimistic_value": value / 4 - 30,
            "model/error": random.uniform(1, 2) / episode**2,
            "model/epistemic_std": random.uniform(1, 2) / episode**2,
            "model/aleatoric_std": 0.01,
            "model/coverage": random.uniform(0.8, 1),
            "diverged_steps": 0,
            "loss/critic": random.uniform(1, 2) / episode,
            "time/steps_per_second": random.uniform(90, 110),
        }
        row |= {f"coverage/{p}": p / 100 * random.uniform(0.8, 1) for p in range(10, 100, 10)}
        lines.append(json.dumps(row) + "\n")
    (directory / f"seed_{seed}").mkdir(exist_ok=True)
    (directory / f"seed_{seed}" / "metrics.jsonl").write_text("".join(lines))
