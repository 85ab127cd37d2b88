"""The `algorithm` group: which games are played, and on what."""

from dataclasses import dataclass, field

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks

GAMES = ("optimistic", "pessimistic", "mean", "real")


@dataclass
class AlgorithmSettings:
    """The agent learns in the first game, and the last game's adversary is deployed.

    A game is named by its transitions: the model's optimistic, pessimistic or mean ones, or real
    ones. The `linear` family plays no games and reads only the `linear` settings.
    """

    name: str = "rhucrl"
    family: str = "deep"
    games: list[str] = field(default_factory=lambda: ["optimistic", "pessimistic"])
    opponent: str = "learned"  # in training; or "random" for each episode, or "none"
    shared_adversary: bool = False  # all games meet the deployed one, and have none of their own
    phase_episodes: int = 0  # above 0, agent and adversary take turns of this many episodes
    population: int = 1  # of adversaries in a single game; each real episode meets one of them
    worst_fraction: float = 1.0  # real games learn from this fraction of episodes, by lowest return

    def __post_init__(self) -> None:
        checks = Checks(self, "algorithm")
        checks.one_of("family", ["deep", "linear"])
        checks.one_of("opponent", ["learned", "random", "none"])
        checks.not_negative("phase_episodes")
        checks.require("between 1 and 1000", lambda size: 1 <= size <= 1000, "population")
        checks.require("above 0 and at most 1", lambda x: 0 < x <= 1, "worst_fraction")
        if self.population > 1 and len(self.games) > 1:
            raise InputError("algorithm.population needs a single entry in algorithm.games")
        if self.worst_fraction < 1 and self.model_based:
            raise InputError("algorithm.worst_fraction needs algorithm.games=[real]")
        if not self.games or not set(self.games) <= set(GAMES):
            raise InputError(f"algorithm.games must list some of {', '.join(GAMES)}")
        if "real" in self.games and set(self.games) != {"real"}:
            raise InputError("algorithm.games can't mix real games with games on the model")

    @property
    def model_based(self) -> bool:
        return "real" not in self.games
