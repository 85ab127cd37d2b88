"""All the settings of one training run or one audit."""

import math
import re
from dataclasses import dataclass, field
from typing import ClassVar

from rhucrl.errors import InputError
from rhucrl.settings.algorithm import AlgorithmSettings
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.checks import Checks
from rhucrl.settings.data import LOGS_ENV, DataSettings
from rhucrl.settings.env import AdversarySettings, EnvSettings
from rhucrl.settings.learner import LearnerSettings
from rhucrl.settings.linear import LinearSettings
from rhucrl.settings.model import ModelSettings

SIMULATOR_ADVERSARIES = ("force", "physics", "parameter", "delay")


@dataclass
class RunSettings:
    """What training runs and audits have in common."""

    kind: ClassVar[str]
    # These may change from one start of a run to the next. All others make it a different run.
    adjustable: ClassVar[tuple[str, ...]] = (
        "out",
        "device",
        "threads",
        "env.threads",
        "input_digests",
        "max_violation_rate",
    )

    seed: int = 0
    device: str = "auto"
    threads: int | None = None  # of torch on the CPU; None leaves its own choice
    out: str | None = None  # None is a directory under outputs/, named after the settings
    max_violation_rate: float | None = None  # a higher one makes the command exit non-zero
    env: EnvSettings = field(default_factory=EnvSettings)
    adversary: AdversarySettings = field(default_factory=AdversarySettings)
    audit: AuditSettings = field(default_factory=AuditSettings)
    # Filled in by rhucrl: the names of functions given in Python, and a digest of audited files.
    inputs: dict[str, str] = field(default_factory=dict)
    # Also filled in: hashes of those functions' code and state, which tell equal names apart.
    input_digests: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checks = Checks(self)
        checks.require("between 0 and 2**32", lambda seed: 0 <= seed <= 2**32, "seed")
        checks.positive("threads")
        checks.fraction("max_violation_rate")
        if self.max_violation_rate is not None and not self.env.limits:
            raise InputError("max_violation_rate needs env.limits, as in env.limits={0:[-1,1]}")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        if self.out == "":
            raise InputError("out must name a directory, but is empty")

    @property
    def label(self) -> str:
        return f"{self.kind}-{self.env.name}-{self.adversary.name}"


@dataclass
class TrainSettings(RunSettings):
    kind = "train"
    adjustable = (*RunSettings.adjustable, "episodes", "evaluate", "evaluation_interval")

    num_seeds: int = 1
    episodes: int = 20
    evaluate: bool = True  # attack the exported policies
    evaluation_interval: int = 0  # episodes between quick evaluations in training; 0 is none
    initial_policy: str | None = None  # acts first, and where the learned one isn't predicted safe
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    algorithm: AlgorithmSettings = field(default_factory=AlgorithmSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    linear: LinearSettings = field(default_factory=LinearSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks = Checks(self)
        checks.positive("episodes")
        checks.not_negative("evaluation_interval")
        checks.require("between 1 and 4096", lambda count: 1 <= count <= 4096, "num_seeds")
        if self.uses_logs:
            self._check_for_logs()
        elif self.data != DataSettings():
            raise InputError(f"the data settings need env={LOGS_ENV}, not env={self.env.name}")
        if self.initial_policy and self.algorithm.family != "deep":
            raise InputError(f"algorithm={self.algorithm.name} takes no initial_policy")

    def _check_for_logs(self) -> None:
        for key in ("observations", "actions"):
            if not getattr(self.data, key):
                raise InputError(
                    f"env={LOGS_ENV} needs data.{key}, which names columns of the logs"
                )
        algorithm, adversaries = self.algorithm, (self.adversary.name, *self.adversary.parts)
        is_supported = algorithm.model_based and algorithm.opponent == "learned"
        needs_simulator = {
            f"algorithm={algorithm.name}": algorithm.family != "deep" or not is_supported,
            **{f"adversary={name}": name in SIMULATOR_ADVERSARIES for name in adversaries},
            "evaluation_interval": self.evaluation_interval,
            "initial_policy": self.initial_policy,
            "env.id": self.env.id,
            "env.wrappers": self.env.wrappers,
            "env.kwargs": self.env.kwargs,
        }
        for setting in filter(needs_simulator.get, needs_simulator):
            raise InputError(f"{setting} needs a simulator, and env={LOGS_ENV} has none")

    @property
    def uses_logs(self) -> bool:
        return self.env.name == LOGS_ENV

    @property
    def seeds(self) -> list[int]:
        return list(range(self.seed, self.seed + self.num_seeds))

    @property
    def label(self) -> str:
        return f"{self.env.name}-{self.adversary.name}-{self.algorithm.name}"


@dataclass
class AuditRunSettings(RunSettings):
    kind = "audit"
    adjustable = (*RunSettings.adjustable, "fail_below")

    policy: str = ""  # a run directory, a policy file, or `package.module:function`
    fail_below: float | None = None  # a lower robust return makes the command exit non-zero

    def __post_init__(self) -> None:
        super().__post_init__()
        Checks(self).require("a finite number", math.isfinite, "fail_below")
        if self.env.name == LOGS_ENV:
            raise InputError(
                "an audit needs a simulator, not logs: name one, as in env=gym env.id=ID"
            )
        if not self.policy:
            raise InputError("name the policy to audit, as in policy=PATH")
        if self.audit.strengths and self.audit.threshold is None:
            self.audit.threshold = self.fail_below


SETTINGS_BY_KIND: dict[str, type[RunSettings]] = {"train": TrainSettings, "audit": AuditRunSettings}
