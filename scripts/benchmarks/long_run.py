"""How memory, the time for an episode, and checkpoints grow over ten times the usual budget.

python scripts/benchmarks/long_run.py [KEY=VALUE ...]
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.runs.checkpoint import Checkpoint, save_checkpoint
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.machine import choose_device
from rhucrl.training.train_run import build_trainer

HEADER = "| Episodes | CPU s an episode | Memory, MB | Checkpoint, MB | CPU ms to save |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    settings = train_settings(parser.parse_args().overrides)
    usual = settings.episodes
    settings.episodes *= 10
    task, device = build_task(settings.env), choose_device(settings.device)
    checkpoint = Checkpoint(metrics={seed: [] for seed in settings.seeds})

    print(HEADER, "| --- " * 5 + "|", sep="\n")
    with (
        closing(build_trainer(settings, task, device)) as trainer,
        tempfile.TemporaryDirectory() as scratch,
    ):
        directory = RunDirectory(Path(scratch))
        for multiple in (1, 2, 5, 10):
            began, before = time.process_time(), trainer.episodes_done
            while trainer.episodes_done < multiple * usual and not trainer.finished:
                for seed, row in trainer.advance().items():
                    checkpoint.metrics[seed].append(row)
            trained = time.process_time()
            checkpoint.trainer_state = trainer.state_dict()
            save_checkpoint(directory, checkpoint)
            print(
                f"| {trainer.episodes_done:g}"
                f" | {(trained - began) / (trainer.episodes_done - before):.3f}"
                f" | {psutil.Process().memory_info().rss / 1e6:.0f}"
                f" | {directory.checkpoint.stat().st_size / 1e6:.2f}"
                f" | {(time.process_time() - trained) * 1e3:.0f} |"
            )


if __name__ == "__main__":
    main()
