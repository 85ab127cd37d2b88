"""The `rhucrl` command."""

__lazy_modules__ = ["rhucrl.api", "rhucrl.cli.running"]

import io
import sys
from collections.abc import Sequence
from pathlib import Path

from rhucrl.api import export, report
from rhucrl.cli.arguments import parse_arguments, parse_label
from rhucrl.cli.running import run_command
from rhucrl.errors import InputError
from rhucrl.runs import signals
from rhucrl.runs.summary import describe_error

BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it can't encode must not fail a run
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.path.append(str(Path.cwd()))  # for environments and policies in the user's own modules
    try:
        with signals.handle_stop_signals(signals.raise_interrupted):
            if options.command == "report":
                labels = dict(map(parse_label, options.label))
                print(report(*options.directories, out=options.out, labels=labels))
            elif options.command == "export":
                print(export(options.run, options.out, options.format, options.seed))
            else:
                return run_command(options)
            return 0
    except signals.Interrupted as stop:
        print(f"\nStopped by {stop}. The same command continues.", file=sys.stderr)
        return stop.exit_code
    except (InputError, OSError) as error:
        print(f"rhucrl: {describe_error(error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else 1
