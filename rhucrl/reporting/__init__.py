"""Reports on runs and audits. This package reads their directories and nothing else."""

from rhucrl.reporting.comparison import write_report
from rhucrl.reporting.single_run import write_run_report

__all__ = ["write_report", "write_run_report"]
