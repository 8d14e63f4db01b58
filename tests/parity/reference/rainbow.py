"""DQN with a categorical or a quantile head, noisy layers and Munchausen's target, one sample at a time."""

import copy
import math

import torch
from torch import nn
from torch.nn import functional as F


class NoisyLinear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias_sigma = nn.Parameter(torch.zeros(outputs))

    def forward(self, x, noise):
        if noise is None:
            return super().forward(x)
        weight = self.weight + self.weight_sigma * torch.outer(noise[1], noise[0])
        return F.linear(x, weight, self.bias + self.bias_sigma * noise[1])


class Rainbow:
    def __init__(self, s, inputs, actions):
        self.s, self.updates = s, 0
        self.width = {"scalar": 1, "categorical": s.atoms, "quantile": s.quantiles}[s.critic_head]
        outputs = (actions + s.dueling) * self.width
        self.net = nn.ModuleDict(
            {"hidden_0": NoisyLinear(inputs, s.hidden[0]), "head": NoisyLinear(s.hidden[0], outputs)}
        )
        self.target = copy.deepcopy(self.net)
        self.adam = torch.optim.Adam(self.net.parameters(), s.critic_lr, eps=s.adam_epsilon)
        self.atoms = torch.linspace(s.value_min, s.value_max, s.atoms)

    def outputs(self, net, observation, noise):
        """`[actions, width]`."""
        noise = noise or {}
        x = net["hidden_0"](observation, noise.get("hidden_0")).relu()
        rows = net["head"](x, noise.get("head")).view(-1, self.width)
        return rows[0] + rows[1:] - rows[1:].mean(0) if self.s.dueling else rows

    def q(self, outputs):
        return outputs.softmax(1) @ self.atoms if self.s.critic_head == "categorical" else outputs.mean(1)

    def soft_policy(self, outputs, legal):
        """`pi` and `T log pi`, by legal action."""
        q, temperature = self.q(outputs)[legal], self.s.munchausen_temperature
        scaled = q - q.max() - temperature * torch.logsumexp((q - q.max()) / temperature, 0)
        return (scaled / temperature).exp(), scaled

    @torch.no_grad()
    def target_of(self, row, noise):
        """The values that the return may take, and their probabilities."""
        s, reward = self.s, 0
        for step in range(s.n_step):
            reward = reward + s.gamma**step * row["reward"][step]
            if row["terminated"][step] or row["truncated"][step]:
                break
        discount = 0 if row["terminated"][step] else s.gamma ** (step + 1)
        following, legal = row["following"][step], row["next_mask"][step].nonzero()[:, 0]
        outputs = self.outputs(self.target, following, noise.target)
        if s.munchausen:
            now = row["mask"][0].nonzero()[:, 0]
            _, scaled = self.soft_policy(self.outputs(self.target, row["observation"][0], noise.target), now)
            taken = scaled[now.tolist().index(row["encoded"][0].argmax())]
            reward = reward + s.munchausen_weight * taken.clamp(-s.munchausen_clip, 0)
            pi, scaled = self.soft_policy(outputs, legal)
            reward = reward - discount * (pi @ scaled)
        else:
            choosing = self.outputs(self.net, following, noise.choice) if s.double else outputs
            pi = F.one_hot(self.q(choosing)[legal].argmax(), len(legal)).to(outputs.dtype)
        if s.critic_head == "categorical":
            return reward + discount * self.atoms, pi @ outputs[legal].softmax(1)
        return reward + discount * (pi @ outputs[legal]), None

    def projected(self, values, probabilities):
        s, mass = self.s, torch.zeros(self.s.atoms)
        places = (values.clamp(s.value_min, s.value_max) - s.value_min) / (self.atoms[1] - self.atoms[0])
        for place, probability in zip(places.tolist(), probabilities, strict=True):
            below = min(math.floor(place), s.atoms - 2)
            mass[below] += probability * (below + 1 - place)
            mass[below + 1] += probability * (place - below)
        return mass

    def loss_and_priority(self, row, noise):
        values, probabilities = self.target_of(row, noise)
        own = self.outputs(self.net, row["observation"][0], noise.online)[row["encoded"][0].argmax()]
        if self.s.critic_head == "scalar":
            return F.huber_loss(own, values), (own - values).abs()[0]
        if self.s.critic_head == "categorical":
            loss = -self.projected(values, probabilities) @ own.log_softmax(0)
            return loss, loss
        loss = 0
        for index, quantile in enumerate(own):
            weight = ((index + 0.5) / self.width - (values < quantile).to(own.dtype)).abs()
            loss = loss + (weight * F.huber_loss(quantile.expand_as(values), values, reduction="none")).mean()
        return loss, loss

    def update(self, window, weight, noise):
        rows = [
            {key: own[:, b] for key, own in window.items() if key != "actions"} for b in range(len(weight))
        ]
        losses, priorities = map(
            torch.stack, zip(*(self.loss_and_priority(row, noise) for row in rows), strict=True)
        )
        loss = (weight * losses).mean()
        self.adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), self.s.max_grad_norm)
        self.adam.step()
        self.updates += 1
        if self.updates % self.s.target_every == 0:
            self.target.load_state_dict(self.net.state_dict())
        return {"critic_loss": loss.detach(), "td_error": priorities.detach()}
