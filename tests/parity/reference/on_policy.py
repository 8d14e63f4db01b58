"""PPO (Schulman et al., 2017) with GAE, and clipped actions scored as Fujita and Maeda (2018) do."""

import torch
from torch import nn
from torch.distributions import Categorical, Normal

from .parts import Net, Optimizer, action_size, unit_action


class PPO:
    def __init__(self, s, observation_space, action_space):
        self.s, self.space, self.updates = s, action_space, 0
        self.actor = Net(s, observation_space.shape[0], action_size(action_space))
        if not hasattr(action_space, "n"):
            self.actor.log_std = nn.Parameter(torch.full(action_space.shape, s.initial_log_std))
        self.critic = Net(s, observation_space.shape[0], 1, critic=True)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critic.parameters())

    def score(self, observation, action):
        output = self.actor(observation)
        if hasattr(self.space, "n"):
            policy = Categorical(logits=output)
            return policy.log_prob(action - int(self.space.start)), policy.entropy()
        policy, unit = Normal(output, self.actor.log_std.exp()), unit_action(self.space, action, output.dtype)
        log_prob, z = policy.log_prob(unit), (unit - policy.mean) / policy.stddev
        log_prob = torch.where(action <= torch.tensor(self.space.low), torch.special.log_ndtr(z), log_prob)
        log_prob = torch.where(action >= torch.tensor(self.space.high), torch.special.log_ndtr(-z), log_prob)
        return log_prob.sum(-1), policy.entropy().sum(-1)

    def update(self, batch, orders):
        s, reports = self.s, []
        observation, action = batch["observation"].flatten(0, 1), batch["action"].flatten(0, 1)
        with torch.no_grad():
            value, next_value = (
                self.critic(batch[key])[..., 0] for key in ("observation", "next_observation")
            )
            advantage, running = torch.zeros_like(value), 0
            for t in reversed(range(len(value))):
                delta = (
                    s.reward_scale * batch["reward"][t]
                    + s.gamma * next_value[t] * ~batch["terminated"][t]
                    - value[t]
                )
                running = delta + s.gamma * s.gae_lambda * running * (
                    ~(batch["terminated"][t] | batch["truncated"][t])
                ).to(value.dtype)
                advantage[t] = running
            target, advantage = (value + advantage).flatten(), advantage.flatten()
            if s.normalize_advantages:
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            old_log_prob = self.score(observation, action)[0]
        for order in orders:
            for rows in order.long().split(s.minibatch_size):
                loss = nn.functional.mse_loss(self.critic(observation[rows])[:, 0], target[rows])
                report = {
                    "critic_loss": loss,
                    "critic_grad_norm": self.critic_optimizer.step(loss, self.updates),
                }
                log_prob, entropy = self.score(observation[rows], action[rows])
                ratio = (log_prob - old_log_prob[rows]).exp()
                gain = ratio * advantage[rows]
                if s.clip_range is not None:
                    gain = torch.minimum(
                        gain, ratio.clamp(1 - s.clip_range, 1 + s.clip_range) * advantage[rows]
                    )
                loss = -gain.mean() - s.entropy_weight * entropy.mean()
                reports.append(
                    report
                    | {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, self.updates)}
                )
        self.updates += 1
        return {key: sum(report[key] for report in reports) / len(reports) for key in reports[0]}
