"""What optimism, pessimism and the routing of gradients must mean."""

import pytest
import torch
from toy_games import (
    PHYSICS,
    Saddle,
    create_fitted_algorithm,
    create_trainer,
    open_streams,
    run_episodes,
    sample_batch,
)

from rhucrl.algorithms.deep.policies import estimate_entropy
from rhucrl.algorithms.deep.trajectories import compute_returns
from rhucrl.nn.mlp import set_precision

THREE_GAMES = "algorithm.games=[optimistic,mean,pessimistic] algorithm.shared_adversary=true"


def train_with_fixed_players(algorithm, update_count=150):
    for player in "agent", "adversary":
        algorithm.learner.optimizer.rates[player].zero_()
    algorithm.update(update_count, open_streams())


def act_deterministically(algorithm, state):
    """The joint action in both games, and the bound policies."""
    policies = algorithm.learner.policies.bind()
    state = algorithm.learner.policies.expand_to_games(state)
    return policies.act(state, torch.zeros(1), torch.zeros(1, 2)), policies


@pytest.mark.parametrize("sign", [1, -1])
def test_eta_follows_the_gradient_of_the_value(sign):
    algorithm = create_fitted_algorithm(reward=lambda state, action, _: sign * state[..., 0])
    train_with_fixed_players(algorithm)
    joint, policies = act_deterministically(algorithm, algorithm.buffer.transitions.observation)
    eta = policies.eta(joint.features)
    assert (sign * eta[:, 0] > 0.8).all()
    assert (sign * eta[:, 1] < -0.8).all()


def test_mean_value_lies_between_the_pessimistic_and_the_optimistic():
    algorithm = create_fitted_algorithm(f"{THREE_GAMES} learner.optimism=1 learner.pessimism=1")
    train_with_fixed_players(algorithm)
    values = algorithm.estimate_game_values(open_streams())
    assert values["pessimistic_value"] + 0.1 < values["mean_value"]
    assert values["mean_value"] < values["optimistic_value"] - 0.1


def test_all_values_agree_without_a_confidence_set():
    overrides = f"{THREE_GAMES} learner.optimism=0 learner.pessimism=0"
    algorithm = create_fitted_algorithm(overrides)
    critics = algorithm.learner.critics.network.weights.detach()
    critics.copy_(critics[:, :1].clone())  # each game's critic chooses its attacks
    optimistic, mean, pessimistic = algorithm.estimate_game_values(open_streams()).values()
    torch.testing.assert_close(optimistic, mean)
    torch.testing.assert_close(pessimistic, mean)


def test_each_player_moves_along_its_own_objective_alone():
    """The loss's gradient is compared with finite differences of each game's value."""
    smooth = "learner.activation=silu model.activation=silu model.epistemic_noise=0"
    algorithm = create_fitted_algorithm(f"{smooth} learner.optimism=1 learner.pessimism=1")
    learner, batch = algorithm.learner, [tensor.double() for tensor in sample_batch(algorithm)]
    batch[-1].zero_()  # the noise's scale is not differentiated
    for module in learner, algorithm.world_model:
        set_precision(module.double(), torch.float64)
    weights = {name: network.weights for name, network in learner.policies.get_networks().items()}
    for network in learner.policies.adversary, learner.policies.eta:
        network.layers(network.weights.detach())[0][0].zero_()  # nor are their reactions
    gradients = torch.autograd.grad(learner.compute_loss(*batch)[0], list(weights.values()))
    gradients = dict(zip(weights, gradients, strict=True))

    def compute_values():
        return learner.compute_loss(*batch)[1][1, 0] / learner.critics.std[0, :, 0]

    # The network, its copy, the game that it plays, and whether it maximises that game's value.
    roles = [
        ("agent", 0, 0, 1),
        ("adversary", 0, 0, -1),
        ("adversary", 1, 1, -1),
        ("eta", 0, 0, 1),
        ("eta", 1, 1, -1),
    ]
    for name, copy, game, sign in roles:
        direction = open_streams().normal(weights[name].shape[-1])[0].double()
        with torch.no_grad():
            weights[name][0, copy] += 1e-7 * direction
            above = compute_values()
            weights[name][0, copy] -= 2e-7 * direction
            slopes = (above - compute_values()) / 2e-7
            weights[name][0, copy] += 1e-7 * direction
        assert slopes[game].abs() > 1e-5
        descent = -gradients[name][0, copy] @ direction
        assert descent.item() == pytest.approx(sign * slopes[game].item(), rel=0.02), name


def test_adversary_plays_the_corner_with_the_lowest_value_if_that_is_clearly_lower():
    algorithm = create_fitted_algorithm()
    policies, state = algorithm.learner.policies, algorithm.buffer.transitions.observation
    inputs = policies.expand_to_games(state), torch.zeros(1), torch.zeros(1, 2)
    act = policies.bind().act
    joint = act(*inputs, lambda features: 1e6 * features[..., :1] * features[..., -1:])
    torch.testing.assert_close(joint.attack, -joint.features[..., :1].sign())
    joint = act(*inputs, lambda features: 0.01 * features[..., -1:])
    torch.testing.assert_close(joint.attack, act(*inputs).attack)


def test_updates_and_fine_tuning_leave_the_rest_of_the_state_alone():
    algorithm = create_fitted_algorithm()

    def copy_state(*sections):
        state = algorithm.state_dict()
        return [tensor.clone().nan_to_num() for name in sections for tensor in state[name].values()]

    model = copy_state("model", "world_model")
    algorithm.update(5, open_streams())
    learner = copy_state("learner")
    tuned = algorithm.fine_tune()
    torch.testing.assert_close(copy_state("model", "world_model"), model, atol=0, rtol=0)
    torch.testing.assert_close(copy_state("learner"), learner, atol=0, rtol=0)
    assert not tuned.network[:, -1:].equal(algorithm.learner.get_agent_weights().network)


def test_players_take_turns():
    trainer = create_trainer(Saddle, f"{PHYSICS} algorithm=rarl learner.updates_per_step=0.1")
    weights = trainer.algorithm.state_dict()["learner"]
    for expected in "agent", "adversary", "agent":
        trainer.advance()  # collects, and adapts all weights to the new standardisation
        before = {name: weights[name].clone() for name in ("agent", "adversary")}
        run_episodes(trainer, 1)
        assert [name for name in before if not weights[name].equal(before[name])] == [expected]


def test_domain_randomization_holds_one_draw_for_each_episode():
    trainer = create_trainer(Saddle, "algorithm=domain_randomization learner.updates_per_step=0.1")
    run_episodes(trainer, 3)
    attacks = trainer.algorithm.buffer.transitions.attack.view(3, 50)
    assert (attacks == attacks[:, :1]).all()
    assert len(attacks[:, 0].unique()) == 3


def test_corner_share_of_real_episodes_meets_a_constant_corner():
    brief = "env.horizon=5 model.ensemble.steps=1 learner.updates_per_step=0.1 episodes=40"
    trainer = create_trainer(Saddle, f"{PHYSICS} learner.corner_share=0.5 {brief}")
    run_episodes(trainer)
    attacks = trainer.algorithm.buffer.transitions.attack.view(40, 5)
    is_constant = (attacks == attacks[:, :1]).all(1)
    assert 0.25 < is_constant.float().mean() < 0.75
    assert attacks[is_constant].unique().tolist() == [-1, 1]


def test_each_member_of_a_population_attacks_its_own_episodes():
    overrides = "algorithm=rap algorithm.population=2 learner.updates_per_step=0.02"
    trainer = create_trainer(Saddle, f"{PHYSICS} {overrides} learner.learning_rate=1e-9")
    network = trainer.algorithm.learner.policies.adversary
    network.layers(network.weights.detach())[-1][1][:, 0, 0] = torch.tensor([-9.0, 9.0])
    run_episodes(trainer, 4)
    attacks = trainer.algorithm.buffer.transitions.attack.view(4, 50)[1:]  # the first is random
    assert attacks.mean(1).tolist() == pytest.approx([1, -1, 1], abs=0.01)


def test_epopt_samples_the_worst_episode_of_each_group():
    trainer = create_trainer(Saddle, "algorithm=epopt env.horizon=5 learner.updates_per_step=0.1")
    run_episodes(trainer, 8)
    rewards = trainer.algorithm.buffer.transitions.reward.view(2, 4, 5)
    expected = rewards[[0, 1], rewards.sum(-1).argmin(-1)]
    assert sample_batch(trainer.algorithm)[4].unique().equal(expected.unique())


def test_returns_are_weighted_by_survival():
    rewards = [torch.tensor([1.0, 1.0, 1.0]) * step for step in (1, 2, 3)]
    survivals = [torch.ones(3), torch.tensor([1.0, 0.0, 0.5]), torch.ones(3)]
    returns = compute_returns(rewards, survivals, torch.full((3,), 80.0), 0.5)
    assert returns[0].tolist() == [1 + 1 + 10.75, 1 + 1, 1 + 1 + 10.75 / 2]


def test_entropy_matches_torch_distributions():
    gaussian = torch.distributions.Normal(torch.tensor(0.7).double(), 0.5)
    squashed = torch.distributions.TransformedDistribution(
        gaussian, torch.distributions.TanhTransform()
    )
    samples = 0.7 + 0.5 * open_streams().normal(100_000).double()
    actual = estimate_entropy(samples, torch.tensor(0.5).log()).mean().item()
    assert actual == pytest.approx(-squashed.log_prob(samples.tanh()).mean().item(), abs=0.01)


def test_rescaling_the_critics_keeps_their_values():
    critics = create_fitted_algorithm().learner.critics
    features = open_streams().normal(2, 9, 3)
    expected = critics.compute_values(critics.target, features)
    critics.set_scale(critics.mean + torch.tensor([[3.0], [-1.0]]), critics.std * 5)
    for weights in critics.target, critics.network.weights:
        actual = critics.compute_values(weights, features)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_new_data_changes_the_standardisation_but_not_the_networks():
    algorithm = create_fitted_algorithm()
    data, critics = algorithm.buffer.transitions, algorithm.learner.critics
    algorithm.update(1, open_streams())

    def compute_outputs():
        joint, policies = act_deterministically(algorithm, data.observation)
        values = critics.compute_values(critics.target, joint.features)
        exported = algorithm.export_policy(0)(data.observation[0])
        return joint.action, joint.attack, policies.eta(joint.features), values, exported

    expected, divisor = compute_outputs(), algorithm.learner.get_agent_weights().divisor
    algorithm.add_transitions(data._replace(observation=5 * data.observation + 1), open_streams())
    assert algorithm.learner.get_agent_weights().divisor > 2 * divisor
    torch.testing.assert_close(compute_outputs(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("rhucrl", [[True, True], [False, True]]), ("rarl", [[True, False], [False, False]])],
)
def test_temperature_changes_only_where_its_player_learns(name, expected):
    """Elsewhere nothing would stop it, and after some thousand updates it would overflow."""
    algorithm = create_fitted_algorithm(f"algorithm={name}")
    temperature = algorithm.state_dict()["learner"]["log_temperature"]
    before = temperature.clone()
    algorithm.update(5, open_streams())
    assert (temperature != before)[0].tolist() == expected


def test_restart_is_independent_of_the_trained_agent():
    algorithm = create_fitted_algorithm(
        "learner.updates_per_step=0.1 learner.selection.finalists=2"
    )
    expected = algorithm.fine_tune().network
    algorithm.state_dict()["learner"]["agent"].mul_(-1)
    continued, restarted = algorithm.fine_tune().network[0, -2:]
    assert not continued.allclose(expected[0, -2])
    torch.testing.assert_close(restarted, expected[0, -1])
