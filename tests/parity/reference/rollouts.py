"""PPO with memory, masks, actions of several parts, absent rows, and MAPPO's options."""

import torch
from torch import nn
from torch.distributions import Categorical, Normal

from .choices import is_choice, with_masks
from .parts import Net, Optimizer, action_size, unit_action


class History:
    """One network's memory, and the step that it reads next, from rollout to rollout."""

    def __init__(self, s, net):
        self.s, self.net, self.state, self.previous = s, net, None, None

    def unroll(self, state, previous, observation, read, goes_on, following=None):
        """`read` is what each row leaves for the next. Also gives what comes before each row."""
        outputs, next_outputs, before = [], [], []
        for t in range(len(observation)):
            before.append((state, previous))
            state, output = self.net.step(state, observation[t], previous)
            outputs.append(output)
            if following is not None:
                next_outputs.append(self.net.step(state, following[t], read[t])[1])
            state, previous = tuple(part * goes_on[t] for part in state), read[t] * goes_on[t]
        return torch.stack(outputs), next_outputs, before, (state, previous)

    def collect(self, observation, read, goes_on, following):
        """The outputs of the parameters that acted."""
        if self.state is None:
            self.state, self.previous = self.net.blank(observation.shape[1]), torch.zeros_like(read[0])
        self.rows = (observation, read, goes_on)
        outputs, next_outputs, self.before, last = self.unroll(
            self.state, self.previous, *self.rows, following
        )
        self.state, self.previous = last
        return outputs, torch.stack(next_outputs)

    def again(self, times, columns):
        """The present parameters' outputs on sequences, `[L, M]`, that start from the collected memories."""
        starts = list(zip(times[0].tolist(), columns[0].tolist(), strict=True))
        state = tuple(
            torch.stack([self.before[t][0][k][b] for t, b in starts]) for k in range(len(self.state))
        )
        previous = torch.stack([self.before[t][1][b] for t, b in starts])
        return self.unroll(state, previous, *(rows[times, columns] for rows in self.rows))[0]


class RolloutPPO:
    def __init__(self, s, inputs, critic_inputs, parts, critic_actions):
        self.s, self.parts, self.updates, self.targets = s, parts, 0, torch.zeros(0)
        self.sizes = [action_size(part) for part in parts]
        self.actor = Net(
            s, inputs, sum(self.sizes), previous=sum(self.sizes) * s.previous_action + s.previous_reward
        )
        if not all(map(is_choice, parts)):
            self.actor.log_std = nn.Parameter(torch.zeros(sum(self.sizes)))
        self.critic = Net(
            s, critic_inputs, 1, True, previous=critic_actions * s.previous_action + s.previous_reward
        )
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critic.parameters())
        self.histories = History(s, self.actor), History(s, self.critic)

    def score(self, output, actions, mask):
        total, entropy = 0, 0
        outputs = with_masks(self.parts, output.split(self.sizes, -1), mask)
        for index, (part, own, action) in enumerate(zip(self.parts, outputs, actions, strict=True)):
            if is_choice(part):
                policy = Categorical(logits=own)
                total, entropy = total + policy.log_prob(action - int(part.start)), entropy + policy.entropy()
                continue
            policy = Normal(own, self.actor.log_std.split(self.sizes)[index].exp())
            unit = unit_action(part, action, own.dtype)
            z = (unit - policy.mean) / policy.stddev
            log_prob = torch.where(
                action <= torch.tensor(part.low), torch.special.log_ndtr(z), policy.log_prob(unit)
            )
            log_prob = torch.where(action >= torch.tensor(part.high), torch.special.log_ndtr(-z), log_prob)
            total, entropy = total + log_prob.sum(-1), entropy + policy.entropy().sum(-1)
        return total, entropy

    def value_statistics(self):
        if not self.s.normalize_values or not len(self.targets):
            return 0, (1 + 1e-8 * self.s.normalize_values) ** 0.5
        return self.targets.mean(), (self.targets.var(unbiased=False) + 1e-8).sqrt().clamp(min=0.1)

    @torch.no_grad()
    def estimate(self, rows):
        s, valid = self.s, rows["valid"]
        ended = rows["terminated"] | rows["truncated"]
        goes_on = (valid & ~ended).to(rows["reward"].dtype)[..., None]

        def read(action):
            both = (
                action[..., : action.shape[-1] * s.previous_action],
                rows["reward"][..., None][..., : int(s.previous_reward)],
            )
            return torch.cat(both, -1)

        output, _ = self.histories[0].collect(
            rows["observation"], read(rows["encoded"]), goes_on, rows["following"]
        )
        both = self.histories[1].collect(rows["state"], read(rows["joint"]), goes_on, rows["next_state"])
        mean, spread = self.value_statistics()
        value, next_value = (mean + spread * each[..., 0] for each in both)
        advantage, running = torch.zeros_like(value), 0
        for t in reversed(range(len(value))):
            delta = rows["reward"][t] + s.gamma * next_value[t] * ~rows["terminated"][t] - value[t]
            running = advantage[t] = delta + s.gamma * s.gae_lambda * (~ended[t]).to(value.dtype) * running
        self.targets = torch.cat([self.targets, (value + advantage)[valid]])
        mean, spread = self.value_statistics()
        target = (value + advantage - mean) / spread
        if s.normalize_advantages:
            advantage = (advantage - advantage[valid].mean()) / (advantage[valid].std() + 1e-8)
        return self.score(output, rows["actions"], rows["mask"])[0], advantage, target, both[0][..., 0]

    def update(self, rows, orders):
        s, reports = self.s, []
        estimates = self.estimate(rows)
        length, width = 1 if s.memory == "none" else s.sequence_length, rows["reward"].shape[1]
        for chosen in (each for order in orders for each in order.long().split(s.minibatch_size // length)):
            times = chosen // width * length + torch.arange(length)[:, None]
            at = (times, (chosen % width).expand_as(times))
            old_log_prob, advantage, target, old_value = (each[at] for each in estimates)
            valid = rows["valid"][at]

            value = self.histories[1].again(*at)[..., 0]
            error = (value - target).square()
            if s.value_clip is not None:
                clipped = old_value + (value - old_value).clamp(-s.value_clip, s.value_clip)
                error = torch.maximum(error, (clipped - target).square())
            mask = None if rows["mask"] is None else rows["mask"][at]
            log_prob, entropy = self.score(
                self.histories[0].again(*at), [own[at] for own in rows["actions"]], mask
            )
            ratio = (log_prob - old_log_prob).exp()
            gain = torch.minimum(
                ratio * advantage, ratio.clamp(1 - s.clip_range, 1 + s.clip_range) * advantage
            )
            losses = {
                "critic_loss": error[valid].mean(),
                "actor_loss": -(gain + s.entropy_weight * entropy)[valid].mean(),
            }
            reports.append(losses | {"approximate_kl": (ratio - 1 - ratio.log())[valid].mean()})
            if s.target_kl is not None and reports[-1]["approximate_kl"] > 1.5 * s.target_kl:
                break
            self.critic_optimizer.step(losses["critic_loss"], self.updates)
            self.actor_optimizer.step(losses["actor_loss"], self.updates)
        self.updates += 1
        return {
            key: sum(report[key] for report in reports) / len(reports)
            for key in ("critic_loss", "actor_loss")
        }
