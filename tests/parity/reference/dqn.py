"""DQN in torch, with n-step sums, importance weights and masks."""

import copy

import torch


class DQN:
    def __init__(self, s, inputs, actions):
        self.s, self.updates = s, 0
        self.net = torch.nn.Sequential(
            torch.nn.Linear(inputs, s.hidden[0]),
            torch.nn.ReLU(),
            torch.nn.Linear(s.hidden[0], actions + s.dueling),
        )
        self.target = copy.deepcopy(self.net)
        self.adam = torch.optim.Adam(self.net.parameters(), s.critic_lr)

    def q(self, net, observation):
        output = net(observation)
        if not self.s.dueling:
            return output
        value, advantages = output.split([1, output.shape[1] - 1], 1)
        return value + (advantages - advantages.mean(1, keepdim=True))

    @torch.no_grad()
    def target_of(self, window, sample):
        """One sample's, step by step. The window's tensors are `[n, B, ...]`."""
        total = 0
        for step in range(self.s.n_step):
            total = total + self.s.gamma**step * window["reward"][step, sample]
            if window["terminated"][step, sample]:
                return total
            if window["truncated"][step, sample]:
                break
        following = window["following"][step, sample][None]
        scores = self.q(self.net if self.s.double else self.target, following)[0]
        if window["next_mask"] is not None:
            scores = scores.masked_fill(window["next_mask"][step, sample] == 0, -torch.inf)
        return total + self.s.gamma ** (step + 1) * self.q(self.target, following)[0, scores.argmax()]

    def update(self, window, weight):
        target = torch.stack([self.target_of(window, sample) for sample in range(len(weight))])
        q = self.q(self.net, window["observation"][0]).gather(1, window["encoded"][0].argmax(1, True))[:, 0]
        error = torch.nn.functional.huber_loss if self.s.huber_loss else torch.nn.functional.mse_loss
        loss = (weight * error(q, target, reduction="none")).mean()
        self.adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.net.parameters(), self.s.max_grad_norm)
        self.adam.step()
        self.updates += 1
        if self.updates % self.s.target_every == 0:
            for target_weight, online in zip(self.target.parameters(), self.net.parameters(), strict=True):
                target_weight.data.lerp_(online.data, self.s.tau)
        return {"critic_loss": loss.detach(), "td_error": (q - target).abs().detach()}
