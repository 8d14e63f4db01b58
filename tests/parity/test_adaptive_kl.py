"""PPO as robots are trained with it: the adaptive rate and the tanh-normal policy, against plain torch."""

import jax
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution, kl_divergence

import fnrl
from fnrl import testing

T, B, SIZE, GAMMA, LAMBDA, WANTED = 6, 4, 8, 0.9, 0.8, 2e-4
LAYERS = {"hidden_0": "0", "head": "2"}
SPACES = {"tanh": Box(-1, 1, (2,), np.float64), "choice": Discrete(4)}


def network(outputs):
    return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, outputs)).double()


def before_tanh(kind, output):
    if kind == "choice":
        return Categorical(logits=output)
    return Normal(output[..., :2], torch.nn.functional.softplus(output[..., 2:]) + 0.001)


def log_prob(kind, output, action):
    policy = before_tanh(kind, output)
    if kind == "choice":
        return policy.log_prob(action)
    return TransformedDistribution(policy, TanhTransform()).log_prob(action).sum(-1)


def torch_update(kind, actor, critic, optimizer, rollout, orders):
    seen, action, reward, next_seen = (torch.tensor(np.asarray(field)) for field in rollout[:4])
    with torch.no_grad():
        value, advantage = critic(seen)[..., 0], torch.zeros(T + 1, B).double()
        for t in reversed(range(T)):
            delta = reward[t] + GAMMA * critic(next_seen[t])[:, 0] - value[t]
            advantage[t] = delta + GAMMA * LAMBDA * advantage[t + 1]
        seen, action, target = seen.flatten(0, 1), action.flatten(0, 1), (value + advantage[:T]).flatten()
        advantage, old = advantage[:T].flatten(), actor(seen)
    rates = []
    for rows in np.array(orders).reshape(-1, SIZE):
        output = actor(seen[rows])
        with torch.no_grad():
            kl = kl_divergence(before_tanh(kind, old[rows]), before_tanh(kind, output)).sum() / SIZE
        group = optimizer.param_groups[0]
        if kl > 2 * WANTED:
            group["lr"] = max(1e-5, group["lr"] / 1.5)
        elif 1e-12 < kl < WANTED / 2:
            group["lr"] = min(1e-2, group["lr"] * 1.5)
        rates.append(group["lr"])
        ratio = (log_prob(kind, output, action[rows]) - log_prob(kind, old[rows], action[rows])).exp()
        gain = torch.min(ratio * advantage[rows], ratio.clamp(0.8, 1.2) * advantage[rows]).mean()
        optimizer.zero_grad()
        ((critic(seen[rows])[:, 0] - target[rows]).square().mean() - gain).backward()
        optimizer.step()
    return rates


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("kind", SPACES)
def test_the_rates_and_the_weights_are_torchs(kind):
    agent = fnrl.ppo(
        Box(-9, 9, (3,), np.float64),
        SPACES[kind],
        hidden=[5],
        activation="tanh",
        rollout_length=T,
        epochs=3,
        minibatch_size=SIZE,
        gamma=GAMMA,
        gae_lambda=LAMBDA,
        actor_lr=3e-3,
        critic_lr=3e-3,
        adaptive_kl=WANTED,
        box_policy="tanh",
        max_grad_norm=None,
        normalize_advantages=False,
    )
    state, update = agent.init(jax.random.key(0)), jax.jit(agent.update)
    actor, critic = network(4), network(1)
    testing.to_torch(state.actor, actor, LAYERS)
    testing.to_torch(state.critic, critic, LAYERS)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-3)
    draw, rates, never = np.random.default_rng(0), [], np.zeros((T, B), bool)
    for number in range(8):
        action = draw.integers(4, size=(T, B)) if kind == "choice" else draw.uniform(-0.99, 0.99, (T, B, 2))
        seen, next_seen = draw.normal(size=(2, T, B, 3))
        rollout = fnrl.Transition(seen, action, draw.normal(size=(T, B)), next_seen, never, never)
        orders = agent.draw_noise(jax.random.key(number), rollout)
        state, _ = update(state, rollout, noise=orders)
        rates += torch_update(kind, actor, critic, optimizer, rollout, orders)
        ours = (state.actor, state.critic, state.auxiliary["adapted_lr"])
        theirs = (testing.from_torch(actor, LAYERS), testing.from_torch(critic, LAYERS), rates[-1])
        testing.compare(ours, theirs, 1e-9).check()
    assert set(np.sign(np.diff(rates))) == {-1, 0, 1}, "the rate should rise, fall and stay"
