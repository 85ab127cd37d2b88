"""The results of one seed, and of several seeds that are shown as one line or row."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhucrl.reporting.statistics import Array, Curve, Estimate, pool_curves, pool_rates, pool_values

NOMINAL, ROBUST = "nominal_return", "robust_return"
INTERVAL_KEYS = {
    NOMINAL: "nominal_interval",
    ROBUST: "robust_interval",
    "termination_rate": "termination_interval",
    "nominal_termination_rate": "nominal_termination_interval",
    "violation_rate": "violation_interval",
    "nominal_violation_rate": "nominal_violation_interval",
}
SCALAR_KEYS = (
    *("pessimistic_return", "logged_return", "outside_data_rate", "logged_violation_rate"),
    *("training_violations", "breaking_point", "env_steps", "grid_minimum", "grid_mean"),
)
TRACES = ("nominal", "attacked")


@dataclass(frozen=True)
class ParameterMap:
    names: list[str]
    points: Array  # [points, len(names)]
    returns: Array  # [points]


class Seed:
    """A validated entry of `seeds` in summary.json. A malformed entry raises."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        entry = {key: value for key, value in entry.items() if value not in (None, [])}
        self.number = int(entry["seed"])
        self.status = parse_status(entry["status"])
        self.error, self.worst_attacker, self.video, self.strength_unit = (
            str(entry.get(key, "")) for key in ("error", "worst_attacker", "video", "strength_unit")
        )
        self.statistics_file = str(entry.get("statistics_file", ""))
        self.scalars = {
            key: parse_finite(entry[key])
            for key in (
                *SCALAR_KEYS,
                "violation_rate",
                "threshold",
                "confidence",
                "scored_episodes",
            )
            if key in entry
        }
        self.estimates = {  # their intervals are over episodes
            key: Estimate(parse_finite(entry[key]), _parse_interval(entry.get(interval_key)))
            for key, interval_key in INTERVAL_KEYS.items()
            if key in entry
        }
        self.attackers = {name: parse_finite(x) for name, x in entry.get("attackers", {}).items()}
        self.skipped_attackers: dict[str, str] = dict(entry.get("skipped_attackers", {}))
        self.strength_curve = _parse_strength_curve(entry.get("strength_curve", []))
        curves = entry.get("parameter_curves", {})
        self.parameter_curves = {name: _parse_curve(curve) for name, curve in curves.items()}
        self.nominal_parameters = {
            name: parse_finite(curve["nominal"])
            for name, curve in curves.items()
            if curve.get("nominal") is not None
        }
        self.parameter_units: dict[str, str] = dict(entry.get("parameter_units", {}))
        self.parameter_map = _parse_map(entry.get("parameter_map"))
        self.warnings = [str(warning) for warning in entry.get("warnings", [])]
        errors = entry.get("prediction_errors")
        self.prediction_errors = Curve(*_parse_rows(enumerate(errors, 1)).T) if errors else None
        episode = entry.get("recorded_episode", {})
        self.traces = {name: _parse_trace(episode[name]) for name in TRACES if name in episode}
        self.limits = {
            name: [parse_finite(end) for end in ends if end is not None]
            for name, ends in episode.get("limits", {}).items()
        }
        self.from_logs = "logged_return" in self.scalars  # its figures are the model's estimates
        self.metrics: dict[str, Curve] = {}  # against environment steps
        self.finished = self.status == "finished"
        self.evaluated = self.finished and {NOMINAL, ROBUST} <= self.estimates.keys()


@dataclass(frozen=True, kw_only=True)
class Series:
    """With `pooled`, intervals are over seeds. Without, one seed keeps its own, over episodes."""

    seeds: Sequence[Seed]
    name: str = ""  # in CSV files and file names
    label: str = ""  # in figures
    color_index: int = 0
    pooled: bool = True

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {key: self._pool(key) for key in INTERVAL_KEYS if self.get_values(key)}

    def get_values(self, key: str) -> list[float]:
        return [estimate.value for estimate in self._get_estimates(key)]

    def compute_curve(self, select: Callable[[Seed], Curve | None]) -> Curve | None:
        curves = [curve for seed in self.seeds if (curve := select(seed))]
        if self.pooled:
            return pool_curves(curves)
        return max(curves, key=lambda curve: len(curve.x), default=None)

    def _get_estimates(self, key: str) -> list[Estimate]:
        return [s.estimates[key] for s in self.seeds if s.evaluated and key in s.estimates]

    def _pool(self, key: str) -> Estimate:
        if not self.pooled:
            return self._get_estimates(key)[0]
        if key in (NOMINAL, ROBUST):
            return pool_values(self.get_values(key))
        return pool_rates(self._get_estimates(key))


def parse_status(status: str) -> str:
    """The files don't show whether a "running" job is still alive."""
    return status if status in ("finished", "failed") else "unfinished"


def parse_finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"expected a finite number, got {value}")
    return float(value)


def _parse_interval(bounds: Any) -> tuple[float, float] | None:
    if bounds is None:
        return None
    low, high = map(parse_finite, bounds)
    return low, high


def _parse_rows(rows: Any) -> Array:
    return np.array(sorted([parse_finite(value) for value in row] for row in rows))


def _parse_strength_curve(points: Any) -> Curve | None:
    columns = _parse_rows((p["strength"], p[ROBUST], *p["robust_interval"]) for p in points).T
    return Curve(columns[0], columns[1], columns[2:].reshape(2, len(points))) if points else None


def _parse_curve(curve: Any) -> Curve:
    return Curve(*_parse_rows(zip(curve["values"], curve["returns"], strict=True)).T)


def _parse_trace(trace: Any) -> dict[str, Curve]:
    return {
        name: Curve(*_parse_rows(zip(trace["steps"], values, strict=False)).T)
        for name, values in (trace["observations"] | trace["actions"]).items()
        if values
    }


def _parse_map(grid: Any) -> ParameterMap | None:
    if grid is None:
        return None
    names = [str(name) for name in grid["names"]]
    rows = _parse_rows((*p, r) for p, r in zip(grid["points"], grid["returns"], strict=True))
    return ParameterMap(names, rows[:, :-1].reshape(len(rows), len(names)), rows[:, -1])
