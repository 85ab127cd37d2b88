"""Charts of the evaluation's results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from rhucrl.reporting.charts import (
    RETURN,
    RETURN_UNIT,
    Bar,
    BarChart,
    HeatMap,
    Line,
    LineChart,
    ScatterChart,
)
from rhucrl.reporting.rendering import Chart, Quantity
from rhucrl.reporting.seeds import NOMINAL, ROBUST, ParameterMap, Seed, Series
from rhucrl.reporting.statistics import Array, compute_iqm, pool_values
from rhucrl.reporting.text import format_name

MAX_BAR_ROWS = MAX_HEAT_MAPS = 12
ROBUST_RETURN = Quantity("Robust return", RETURN_UNIT)
STRENGTH_UNITS = {  # for summaries that store no `strength_unit`
    "noisy_action": "fraction of the action",
    "probabilistic_action": "probability",
    "force": "N",
    "physics": "fraction of nominal",
    "parameter": "fraction of the range",
}


def build_return_charts(series: Sequence[Series]) -> Iterator[Chart]:
    """The paper's bars of average (nominal) and robust return."""
    series = [item for item in series if item.estimates]
    title = "Nominal and robust return"
    if len(series) > MAX_BAR_ROWS:
        yield ScatterChart(
            title=title,
            caption="One point for each row of the table.",
            points={s.name: (s.estimates[NOMINAL], s.estimates[ROBUST]) for s in series},
            x=Quantity("Nominal return", RETURN_UNIT),
            y=ROBUST_RETURN,
        )
    elif series:
        bars = [
            Bar(item, item.estimates[key], item.get_values(key), variable, pale=key == NOMINAL)
            for item in series
            for key, variable in ((NOMINAL, "nominal"), (ROBUST, "robust"))
        ]
        caption = "Without an adversary, and against the worst attacker found."
        yield BarChart(title=title, caption=caption, bars=bars, x=RETURN)


def build_attacker_charts(seeds: Sequence[Seed]) -> Iterator[Chart]:
    returns: dict[str, list[float]] = defaultdict(list)
    for seed in seeds:
        if seed.evaluated and seed.attackers:
            means = {"no adversary": seed.estimates[NOMINAL].value} | seed.attackers
            for name, mean in means.items():
                returns[name].append(mean)
    worst = {seed.worst_attacker for seed in seeds}
    bars = []
    for name, values in returns.items():
        series = Series(seeds=seeds, name=name, label=format_name(name))
        bars.append(Bar(series, pool_values(values), values, pale=name not in worst))
    if bars:
        caption = "Each dot is a seed, and a dark bar is the worst attacker of at least one."
        yield BarChart(
            title="Return against each attacker",
            caption=caption if len(seeds) > 1 else "The dark bar gives the robust return.",
            bars=sorted(bars, key=lambda bar: -bar.estimate.value),
            x=RETURN,
        )


def build_sweep_charts(series: Sequence[Series], adversary: str) -> Iterator[Chart]:
    """Return against the strength of attack, against each parameter, and over pairs of them."""
    seeds = [seed for item in series for seed in item.seeds]
    if lines := [Line(s, c) for s in series if (c := s.compute_curve(lambda x: x.strength_curve))]:
        yield LineChart(
            title="Return against strength of attack",
            caption="The policy stays the same, and is attacked again at each strength.",
            lines=lines,
            x=describe_strength(seeds, adversary),
            y=ROBUST_RETURN,
            x_guides=_make_guide(
                "breaking point", (s.scalars.get("breaking_point") for s in seeds)
            ),
            y_guides=_make_guide("threshold", (s.scalars.get("threshold") for s in seeds)),
        )
    for name in dict.fromkeys(name for seed in seeds for name in seed.parameter_curves):
        yield from _build_parameter_charts(series, seeds, name)
    yield from _build_heat_maps(series)


def describe_strength(seeds: Sequence[Seed], adversary: str) -> Quantity:
    stored = next((seed.strength_unit for seed in seeds if seed.strength_unit), "")
    return Quantity("Adversary strength", stored or STRENGTH_UNITS.get(adversary, "its own units"))


def _describe_parameter(seeds: Sequence[Seed], name: str) -> Quantity:
    units = (unit for seed in seeds if (unit := seed.parameter_units.get(name)))
    is_relative = all(seed.nominal_parameters.get(name) == 1 for seed in seeds)
    unit = next(units, "factor" if is_relative else "environment's units")
    return Quantity(name, "factor of nominal" if unit == "factor" else str(unit))


def _make_guide(label: str, values: Iterable[float | None]) -> dict[str, float]:
    """A guide line, if all seeds have the same value."""
    value, *others = set(values)
    return {} if value is None or others else {label: value}


def _build_parameter_charts(
    series: Sequence[Series], seeds: Sequence[Seed], name: str
) -> Iterator[Chart]:
    curves = [(item, item.compute_curve(lambda s: s.parameter_curves.get(name))) for item in series]
    if lines := [Line(item, curve) for item, curve in curves if curve]:
        yield LineChart(
            title=f"Return against {name}",
            caption="This parameter is changed for whole episodes; the others stay nominal.",
            lines=lines,
            x=_describe_parameter(seeds, name),
            y=RETURN,
            x_guides=_make_guide("nominal value", (s.nominal_parameters.get(name) for s in seeds)),
        )


def _build_heat_maps(series: Sequence[Series]) -> Iterator[Chart]:
    """One for each series and pair of parameters, all on one colour scale."""
    grids = [(item, grid) for item in series if (grid := _pool_maps(item))]
    returns = [value for _, grid in grids for value in grid.returns.tolist()]
    maps = [
        (item, grid, list(pair))
        for item, grid in grids
        for pair in combinations(np.flatnonzero(np.ptp(grid.points, axis=0)), 2)
    ]
    note = f" Only {MAX_HEAT_MAPS} of {len(maps)} maps are drawn." * (len(maps) > MAX_HEAT_MAPS)
    for item, grid, pair in maps[:MAX_HEAT_MAPS]:
        x, y = (_describe_parameter(item.seeds, grid.names[index]) for index in pair)
        minima = _compute_minima(grid.points[:, pair], grid.returns)
        others = ", at the worst values of the other parameters" * (len(grid.names) > 2)
        yield HeatMap(
            title=f"Return over {x.name} and {y.name}" + (item.name and f": {item.name}"),
            caption=f"Each cell takes the return of the nearest point tried{others}.{note}",
            x=x,
            y=y,
            points=np.array(list(minima)),
            returns=np.array(list(minima.values())),
            limits=(min(returns), max(returns)),
        )


def _pool_maps(series: Series) -> ParameterMap | None:
    """The IQM at the points that all seeds evaluated."""
    grids = [seed.parameter_map for seed in series.seeds if seed.parameter_map]
    minima = [_compute_minima(grid.points, grid.returns) for grid in grids]
    shared = [point for first in minima[:1] for point in first if all(point in m for m in minima)]
    if not shared:
        return None
    returns = np.array([[values[point] for point in shared] for values in minima])
    return ParameterMap(grids[0].names, np.array(shared), compute_iqm(returns))


def _compute_minima(points: Array, returns: Array) -> dict[tuple[float, ...], float]:
    """The lowest return at each distinct point, in the order of the points."""
    pairs = zip(map(tuple, points.tolist()), returns.tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: (pair[0], -pair[1])))
