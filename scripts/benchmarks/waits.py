"""Wall time and peak memory of what users wait for at the command line, start-up included."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

BRIEF = "episodes=1 evaluate=false learner.updates_per_step=0.05"
COMMANDS = {
    "help": "--help",
    "error": "train learner.lrr=1",
    "default": "train seed=100 out=run",
    "finished": "train seed=100 out=run",
    "audit": "audit policy=run out=audit",
    "report": "report run audit --out report",
    "cartpole": "train env=cartpole seed=100 num_seeds=10 evaluate=false out=cartpole",
    "mountain_car": "train env=mountain_car seed=100 num_seeds=10 evaluate=false out=car",
    "seeds": "train num_seeds=32 algorithm=maximin_mb episodes=1 evaluate=false out=seeds",
    "ant": f"train env=ant {BRIEF} out=ant",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(COMMANDS), help=", ".join(COMMANDS))
    names = parser.parse_args().names
    print("| `rhucrl` | Seconds | Peak MB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        for name in names:
            command = [sys.executable, "-m", "rhucrl", *COMMANDS[name].split()]
            start, quiet = time.perf_counter(), subprocess.DEVNULL
            process = subprocess.Popen(command, cwd=directory, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if bool(status) != (name == "error"):
                raise SystemExit(f"{COMMANDS[name]} ended with status {status}")
            print(
                f"| `{COMMANDS[name]}` | {seconds:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
