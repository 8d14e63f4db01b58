"""MADDPG for equal agents that share their networks, with each kind of critic input. Arrays are `[B, n]`."""

import copy

import torch
from torch import nn


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Critic(nn.Module):
    def __init__(self, view, agents, seen, actions, state, hidden):
        super().__init__()
        self.view = view
        widths = {
            "own": seen + actions,
            "all": agents * (seen + 1 + actions),
            "state": state + agents * (1 + actions),
            "pooled": seen + actions + 64,
        }
        self.q = mlp(widths[view], hidden, 1)
        if view == "pooled":
            self.phi = mlp(seen + actions, 64, 64)

    def forward(self, observations, state, present, actions, own_actions):
        """Each agent's Q of its entry of `own_actions`, while the others take `actions`."""
        values, count = [], observations.shape[1]
        for i in range(count):
            inputs = [observations[:, i], own_actions[:, i]]
            if self.view == "pooled":
                others = [j for j in range(count) if j != i]
                embedded = self.phi(torch.cat([observations, actions], -1)[:, others]).relu()
                here = present[:, others, None]
                inputs.append((embedded * here).sum(1) / here.sum(1).clamp(min=1))
            elif self.view != "own":
                joint = [
                    own_actions[:, j] if j == i else actions[:, j] * present[:, j, None] for j in range(count)
                ]
                identity = torch.eye(count)[i].expand(len(state), -1)
                inputs = [state if self.view == "state" else observations.flatten(1), identity, *joint]
            values.append(self.q(torch.cat(inputs, -1))[:, 0])
        return torch.stack(values, 1)


class SharedMADDPG:
    def __init__(self, actor, critic, rate, gamma, tau):
        self.actor, self.critic, self.gamma, self.tau = actor, critic, gamma, tau
        self.target_actor, self.target_critic = copy.deepcopy(actor), copy.deepcopy(critic)
        self.optimizers = {net: torch.optim.Adam(net.parameters(), rate) for net in (actor, critic)}

    def step(self, net, loss):
        self.optimizers[net].zero_grad()
        loss.backward()
        self.optimizers[net].step()

    def update(
        self, observations, state, actions, reward, next_observations, next_state, terminated, present
    ):
        stays = present & ~terminated
        observations, next_observations = (
            observations * present[..., None],
            next_observations * stays[..., None],
        )
        with torch.no_grad():
            next_actions = self.target_actor(next_observations).tanh()
            next_q = self.target_critic(next_observations, next_state, stays, next_actions, next_actions)
            target = reward + self.gamma * next_q * ~terminated
        self.step(
            self.critic,
            (self.critic(observations, state, present, actions, actions) - target)[present].square().mean(),
        )
        chosen = self.actor(observations).tanh()
        self.step(self.actor, -self.critic(observations, state, present, actions, chosen)[present].mean())
        with torch.no_grad():
            for target_net, net in ((self.target_actor, self.actor), (self.target_critic, self.critic)):
                for old, new in zip(target_net.parameters(), net.parameters(), strict=True):
                    old.lerp_(new, self.tau)
