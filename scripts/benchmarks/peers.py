"""Other libraries' SAC, set up with the sizes of our `algorithm=sac`. Used by the benchmarks."""

from collections.abc import Callable

import gymnasium as gym
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.monitor import Monitor

from rhucrl.settings.run import TrainSettings

LOGGED_STEPS = 2000


def stable_baselines(settings: TrainSettings, device: str = "cpu") -> SAC:
    """Its other settings are its defaults, which ours follow."""
    learner = settings.learner
    return SAC(
        "MlpPolicy",
        Monitor(gym.make(settings.env.id)),
        learning_rate=learner.learning_rate,
        batch_size=learner.batch_size,
        policy_kwargs={"net_arch": {"pi": learner.agent_hidden, "qf": learner.critic_hidden}},
        seed=settings.seed,
        device=device,
    )


def torchrl_update(settings: TrainSettings, device: str, compiled: bool) -> Callable[[], None]:
    """Sampling and one update, with one backward pass and a fused optimiser."""
    from tensordict import TensorDict
    from tensordict.nn import NormalParamExtractor, TensorDictModule
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
    from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
    from torchrl.objectives import SACLoss, SoftUpdate

    env, learner = gym.make(settings.env.id), settings.learner
    [observations], [actions] = env.observation_space.shape, env.action_space.shape

    def network(inputs: int, outputs: int, hidden: list[int]) -> MLP:
        return MLP(inputs, outputs, num_cells=hidden, activation_class=torch.nn.ReLU, device=device)

    gaussian = torch.nn.Sequential(
        network(observations, 2 * actions, learner.agent_hidden), NormalParamExtractor()
    )
    actor = ProbabilisticActor(
        TensorDictModule(gaussian, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
    )
    critic = ValueOperator(
        network(observations + actions, 1, learner.critic_hidden), ["observation", "action"]
    )
    loss = SACLoss(actor, critic, target_entropy=-actions).to(device)
    loss.make_value_estimator(gamma=learner.discount)
    target = SoftUpdate(loss, tau=learner.polyak)
    optimiser = torch.optim.Adam(loss.parameters(), learner.learning_rate, fused=True)
    ended = torch.zeros(LOGGED_STEPS, 1, dtype=torch.bool)
    transitions = {
        "observation": torch.randn(LOGGED_STEPS, observations),
        "action": torch.randn(LOGGED_STEPS, actions).tanh(),
        ("next", "observation"): torch.randn(LOGGED_STEPS, observations),
        ("next", "reward"): torch.randn(LOGGED_STEPS, 1),
        ("next", "done"): ended,
        ("next", "terminated"): ended,
    }
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(LOGGED_STEPS, device=device), batch_size=learner.batch_size
    )
    replay.extend(TensorDict(transitions, [LOGGED_STEPS]))

    def total(batch: TensorDict) -> torch.Tensor:
        terms = loss(batch)
        return terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]

    objective = torch.compile(total) if compiled else total

    def update() -> None:
        optimiser.zero_grad()
        objective(replay.sample()).backward()
        optimiser.step()
        target.step()

    return update
