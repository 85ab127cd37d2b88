"""`rhucrl train` and `rhucrl audit`."""

__lazy_modules__ = ["rhucrl.sweeps.launch", "rhucrl.sweeps.plan"]

import argparse
import dataclasses
import shlex
import sys

from rhucrl.cli.tables import print_seeds, print_sweep
from rhucrl.config.assignments import Assignment, parse_override
from rhucrl.config.composer import Composer
from rhucrl.settings.run import SETTINGS_BY_KIND, RunSettings
from rhucrl.settings.serialization import dump_yaml
from rhucrl.sweeps.launch import compose_launch_config, launch_sweep
from rhucrl.sweeps.plan import plan_sweep
from rhucrl.training import execute_run


def run_command(options: argparse.Namespace) -> int:
    composer, kind = Composer(options.config_dir), SETTINGS_BY_KIND[options.command]
    overrides = [Assignment("config", path) for path in options.config]
    overrides += [parse_override(text) for text in options.overrides]
    run = _run_sweep if options.multirun else _run_single
    problems = run(composer, kind, overrides, options.show)
    for problem in problems:
        print(f"FAILED {problem}", file=sys.stderr)
    return 1 if problems else 0


def _run_single(
    composer: Composer, kind: type[RunSettings], overrides: list[Assignment], show: bool
) -> list[str]:
    settings = composer.compose_settings(kind, overrides)
    if show:
        print(dump_yaml(dataclasses.asdict(settings)), end="")
        return []
    result = execute_run(settings)
    print_seeds(result)
    print(f"Report: {result.report}")
    return result.problems


def _run_sweep(
    composer: Composer, kind: type[RunSettings], overrides: list[Assignment], show: bool
) -> list[str]:
    plan = plan_sweep(composer, kind, overrides)
    launch_config = compose_launch_config(plan, composer.presets)
    if show:
        for job in plan.jobs:
            print(
                f"{job.directory.path}  {job.error or ('to do' if job.is_pending else 'finished')}"
            )
        return []
    results = launch_sweep(plan, launch_config)
    print_sweep(results)
    print(f"Compare them with: rhucrl report {shlex.quote(str(plan.directory))}")
    return [f"{name}: {each}" for name, result in results.items() for each in result.problems]
