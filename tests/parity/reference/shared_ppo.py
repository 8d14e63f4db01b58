"""PPO whose actor and critic read one CNN, with one loss and one Adam."""

import torch
from torch import nn
from torch.distributions import Categorical


class SharedPPO(nn.Module):
    """For images of 8 by 8 by 2."""

    def __init__(self, s, actions):
        super().__init__()
        self.s, (channels,) = s, s.conv_channels
        self.conv, self.dense = nn.Conv2d(2, channels, 3), nn.Linear(36 * channels, s.conv_dense)
        self.actor, self.critic = nn.Linear(s.conv_dense, actions), nn.Linear(s.conv_dense, 1)
        self.adam = torch.optim.Adam(self.parameters(), s.actor_lr, eps=s.adam_epsilon)

    def forward(self, images):
        x = self.conv(images.permute(0, 3, 1, 2).to(self.conv.weight.dtype) / 255).relu()
        x = self.dense(x.permute(0, 2, 3, 1).flatten(1)).relu()
        return Categorical(logits=self.actor(x)), self.critic(x)[:, 0]

    def update(self, rows, orders):
        s, shape, reports = self.s, rows.reward.shape, []
        images, action = rows.observation.flatten(0, 1), rows.action.flatten()
        with torch.no_grad():
            policy, value = self(images)
            next_value = self(rows.next_observation.flatten(0, 1))[1].view(shape)
        old_log_prob, value = policy.log_prob(action), value.view(shape)
        advantage, running = torch.zeros(shape), 0
        for t in reversed(range(shape[0])):
            delta = rows.reward[t] + s.gamma * next_value[t] * ~rows.terminated[t] - value[t]
            goes_on = (~rows.terminated[t] & ~rows.truncated[t]).to(value.dtype)
            running = advantage[t] = delta + s.gamma * s.gae_lambda * goes_on * running
        target, advantage = (value + advantage).flatten(), advantage.flatten()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        for chosen in (each for order in orders for each in order.long().split(s.minibatch_size)):
            policy, value = self(images[chosen])
            ratio = (policy.log_prob(action[chosen]) - old_log_prob[chosen]).exp()
            clipped = ratio.clamp(1 - s.clip_range, 1 + s.clip_range)
            gain = torch.minimum(ratio * advantage[chosen], clipped * advantage[chosen])
            actor_loss = -(gain + s.entropy_weight * policy.entropy()).mean()
            critic_loss = (value - target[chosen]).square().mean()
            self.adam.zero_grad()
            (actor_loss + s.value_weight * critic_loss).backward()
            norm = nn.utils.clip_grad_norm_(self.parameters(), s.max_grad_norm)
            self.adam.step()
            reports.append(torch.stack([actor_loss, critic_loss, norm]).detach())
        return dict(
            zip(("actor_loss", "critic_loss", "grad_norm"), torch.stack(reports).mean(0), strict=True)
        )
