"""The command line's grammar and its help."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rhucrl.errors import InputError

TRAIN_HELP = """\
Train a robust controller, attack it, and write a run directory. The same command continues a
stopped run, skips a finished one, and extends one when `episodes` is raised.

  rhucrl train
  rhucrl train env=half_cheetah adversary=force num_seeds=5
  rhucrl train env=gym env.id=my_package:MyRobot-v0
  rhucrl train env=logs 'data.path=logs/*.csv' data.observations=[x,v] \\
      'data.actions={u:[-5,5]}' data.reward=reward
  rhucrl train model=my_module:MyModel model.kwargs.width=64
  rhucrl train -m algorithm=rhucrl,sac adversary.strength=0.1,0.3 hydra/launcher=joblib

Groups: env, adversary, model, algorithm. Keys: seed, num_seeds, episodes, device, out, evaluate,
initial_policy, max_violation_rate.
"""

AUDIT_HELP = """\
Measure how robust a policy is: a run directory, a policy.pt2, a Stable-Baselines3 .zip, or a
function given as module:name. A run is audited in its own setting unless you name another.

  rhucrl audit policy=RUN
  rhucrl audit policy=sac.zip env=pendulum adversary=physics adversary.strength=0.2
  rhucrl audit policy=RUN audit.strengths=[0.1,0.2,0.4] fail_below=-400
  rhucrl audit -m 'policy=SWEEP/*/' adversary=physics,parameter

Groups: env, adversary. Keys: policy, seed, out, fail_below, max_violation_rate.
"""


def parse_arguments(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    tokens = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="rhucrl", description="Robust reinforcement learning.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_run_arguments(commands.add_parser("train", help="train a robust controller"), TRAIN_HELP)
    _add_run_arguments(
        commands.add_parser("audit", help="measure how robust any policy is"), AUDIT_HELP
    )
    _add_report_arguments(commands.add_parser("report", help="compare runs and sweeps on one page"))
    _add_export_arguments(commands.add_parser("export", help="write a run's policy as ONNX"))
    if tokens and tokens[0] in commands.choices:  # lets options stand between the overrides
        namespace = argparse.Namespace(command=tokens[0])
        return commands.choices[tokens[0]].parse_intermixed_args(tokens[1:], namespace)
    return parser.parse_args(tokens or ["--help"])


def _add_run_arguments(parser: argparse.ArgumentParser, description: str) -> None:
    parser.description = description
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="a group's preset, or a setting")
    add("-m", "--multirun", action="store_true", help="sweep over values given as a,b,c")
    add("--config", action="append", default=[], metavar="FILE", help="a YAML file of settings")
    add("--config-dir", "-cd", type=Path, metavar="DIR", help="your own presets, as in DIR/env/")
    add("--show", action="store_true", help="print all settings, or a sweep's jobs, and exit")


def _add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Turn runs, audits or whole sweeps into one page, with CSV and figures."
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("-o", "--out", type=Path, metavar="DIR", help="the report's directory")
    label_help = "the name to show for the run or sweep in DIR; may be repeated"
    parser.add_argument("--label", action="append", default=[], metavar="DIR=TEXT", help=label_help)


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a run's policy to a file that needs neither rhucrl nor torch."
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run directory or a policy.pt2")
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the file to write")
    add("--format", default="onnx", help="the file's format (default: onnx)")
    add("--seed", type=int, help="the seed whose policy to write")


def parse_label(argument: str) -> tuple[Path, str]:
    """Split `DIR=TEXT` after the longest existing directory, as both parts may contain `=`."""
    for index in reversed(range(1, len(argument))):
        if argument[index] == "=" and (directory := Path(argument[:index]).expanduser()).is_dir():
            return directory, argument[index + 1 :]
    raise InputError(f"--label {argument} must be DIR=TEXT, where DIR is an existing directory")
