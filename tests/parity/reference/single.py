"""Feed-forward DDPG, TD3, SAC and discrete SAC."""

import copy
import math

import torch
from torch import nn
from torch.nn import functional as F

from .parts import Net, Optimizer, action_size, hard_gumbel, polyak, standardize, tanh_gaussian, unit_action


class ActorCritic:
    def __init__(self, s, observation_space, action_space, actor_outputs, q_for_each_action=False):
        self.s, self.space, self.updates, self.seen = s, action_space, 0, None
        inputs, size = observation_space.shape[0], action_size(action_space)
        self.actor = Net(s, inputs, actor_outputs)
        shape = {"outputs": size} if q_for_each_action else {"outputs": 1, "action": size}
        self.critics = nn.ModuleList(Net(s, inputs, critic=True, **shape) for _ in range(s.critics))
        self.target_critics = copy.deepcopy(self.critics)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critics.parameters())

    def read(self, batch):
        """Observation, action, n-step reward, next observation and that one's discount."""
        s = self.s
        if s.n_step == 1:
            observation, action, following = batch["observation"], batch["action"], batch["next_observation"]
            reward = batch["reward"]
            discount = s.gamma * (1 - batch["terminated"].to(reward.dtype))
        else:
            observation, action = batch["observation"][0], batch["action"][0]
            reward, discount = torch.zeros_like(batch["reward"][0]), torch.ones_like(batch["reward"][0])
            following, going = observation, torch.ones_like(batch["terminated"][0])
            for t in range(s.n_step):
                reward = reward + going * discount * batch["reward"][t]
                discount = torch.where(going, discount * s.gamma * ~batch["terminated"][t], discount)
                following = torch.where(going[:, None], batch["next_observation"][t], following)
                going = going & ~batch["terminated"][t] & ~batch["truncated"][t]
        if s.normalize_observations:
            observation, following = standardize(observation, self.seen), standardize(following, self.seen)
        return (
            observation,
            unit_action(self.space, action, reward.dtype),
            reward * s.reward_scale,
            following,
            discount,
        )

    def fit_critics(self, predictions, target):
        loss = self.s.critic_loss_weight * sum(F.mse_loss(q, target) for q in predictions)
        return {"critic_loss": loss, "critic_grad_norm": self.critic_optimizer.step(loss, self.updates)}

    def fit_actor(self, loss, output):
        loss = loss + self.s.pre_tanh_penalty * output[:, : action_size(self.space)].square().mean()
        return {"actor_loss": loss, "actor_grad_norm": self.actor_optimizer.step(loss, self.updates)}


def lowest(critics, *inputs):
    return torch.stack([critic(*inputs) for critic in critics]).amin(0)


class DDPG(ActorCritic):
    """Lillicrap et al. (2016), algorithm 1."""

    def __init__(self, s, observation_space, action_space):
        super().__init__(s, observation_space, action_space, action_size(action_space))
        self.target_actor = copy.deepcopy(self.actor)

    def squash(self, output, noise):
        if hasattr(self.space, "n"):
            return hard_gumbel(output, noise, self.s.gumbel_temperature)
        return output.tanh()

    def update(self, batch, target_noise, actor_noise):
        observation, action, reward, following, discount = self.read(batch)
        with torch.no_grad():
            next_action = self.squash(self.target_actor(following), target_noise)
            target = reward + discount * self.target_critics[0](following, next_action)[:, 0]
        report = self.fit_critics([self.critics[0](observation, action)[:, 0]], target)
        output = self.actor(observation)
        report |= self.fit_actor(
            -self.critics[0](observation, self.squash(output, actor_noise)).mean(), output
        )
        self.updates += 1
        if self.updates % (self.s.target_every or 1) == 0:
            polyak(self.target_actor, self.actor, self.s.tau)
            polyak(self.target_critics, self.critics, self.s.tau)
        return report


class TD3(DDPG):
    """Fujimoto et al. (2018), algorithm 1."""

    def update(self, batch, target_noise, actor_noise):
        s = self.s
        observation, action, reward, following, discount = self.read(batch)
        with torch.no_grad():
            noise = (s.target_noise * target_noise).clamp(-s.target_noise_clip, s.target_noise_clip)
            next_action = (self.target_actor(following).tanh() + noise).clamp(-1, 1)
            target = reward + discount * lowest(self.target_critics, following, next_action)[:, 0]
        report = self.fit_critics([critic(observation, action)[:, 0] for critic in self.critics], target)
        if (self.updates + 1) % s.policy_delay == 0:
            output = self.actor(observation)
            report |= self.fit_actor(-self.critics[0](observation, output.tanh()).mean(), output)
            polyak(self.target_actor, self.actor, s.tau)
            polyak(self.target_critics, self.critics, s.tau)
        self.updates += 1
        return report


class SAC(ActorCritic):
    """Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and Applications", algorithm 1."""

    def __init__(self, s, observation_space, action_space):
        size, discrete = action_size(action_space), hasattr(action_space, "n")
        outputs = size if discrete or s.deterministic else 2 * size
        super().__init__(s, observation_space, action_space, outputs, q_for_each_action=discrete)
        self.log_alpha = torch.tensor(math.log(s.alpha), requires_grad=True)
        self.alpha_optimizer = Optimizer(s, "alpha", [self.log_alpha])
        default = 0.5 * math.log(size) if discrete else -size
        self.target_entropy = default if s.target_entropy is None else s.target_entropy

    def soft_value(self, critics, observation, output, noise):
        """The value and the entropy of each row."""
        if self.s.deterministic:
            return lowest(critics, observation, output.tanh() + (0.1 * noise).clamp(-0.25, 0.25))[
                :, 0
            ], 0 * noise
        action, log_prob = tanh_gaussian(output, noise)
        return lowest(critics, observation, action)[
            :, 0
        ] - self.log_alpha.exp().detach() * log_prob, -log_prob

    def stored_q(self, critic, observation, action):
        return critic(observation, action)[:, 0]

    def update(self, batch, target_noise, actor_noise):
        s = self.s
        observation, action, reward, following, discount = self.read(batch)
        with torch.no_grad():
            next_value, _ = self.soft_value(
                self.target_critics, following, self.actor(following), target_noise
            )
        predictions = [self.stored_q(critic, observation, action) for critic in self.critics]
        report = self.fit_critics(predictions, reward + discount * next_value)
        output = self.actor(observation)
        value, entropy = self.soft_value(self.critics, observation, output, actor_noise)
        report |= self.fit_actor(-value.mean(), output) | {"entropy": entropy.mean()}
        if s.tune_alpha and not s.deterministic:
            report["alpha_loss"] = -(self.log_alpha * (self.target_entropy - entropy.detach())).mean()
            self.alpha_optimizer.step(report["alpha_loss"], self.updates)
        self.updates += 1
        if self.updates % (s.target_every or 1) == 0:
            polyak(self.target_critics, self.critics, s.tau)
        return report


class DiscreteSAC(SAC):
    """Christodoulou (2019)."""

    def soft_value(self, critics, observation, output, noise):
        policy = torch.distributions.Categorical(logits=output)
        expected = (policy.probs * lowest(critics, observation)).sum(-1)
        return expected + self.log_alpha.exp().detach() * policy.entropy(), policy.entropy()

    def stored_q(self, critic, observation, action):
        return critic(observation).gather(1, action.argmax(1, keepdim=True))[:, 0]
