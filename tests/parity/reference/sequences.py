"""MADDPG (Lowe et al., 2017), MATD3 and MASAC over sequences, with or without memory.

It loops over agents, each with its own optimisers, and over time. One agent with memory is
recurrent DDPG (Heess et al., 2015), TD3 or SAC. A batch has one dict of `[T, B]` tensors an agent.
"""

import copy
import math

import torch
from torch import nn

from .parts import Net, Optimizer, action_size, hard_gumbel, polyak, tanh_gaussian, unit_action


class Member:
    def __init__(self, s, observations, space, joint_observations, joint_actions):
        self.s, self.space, self.size = s, space, action_size(space)
        self.soft, self.discrete = "sac" in s.name, hasattr(space, "n")
        self.lists_q = self.soft and self.discrete

        def previous(actions):
            return actions * s.previous_action + s.previous_reward

        outputs = 2 * self.size if self.soft and not self.discrete else self.size
        self.actor = Net(s, observations, outputs, previous=previous(self.size))
        self.critics = nn.ModuleList(
            Net(
                s,
                joint_observations,
                self.size if self.lists_q else 1,
                True,
                joint_actions,
                previous(joint_actions),
            )
            for _ in range(s.critics)
        )
        self.target_critics = copy.deepcopy(self.critics)
        self.actor_optimizer = Optimizer(s, "actor", self.actor.parameters())
        self.critic_optimizer = Optimizer(s, "critic", self.critics.parameters())
        if self.soft:
            self.log_alpha = torch.tensor(math.log(s.alpha), requires_grad=True)
            self.alpha_optimizer = Optimizer(s, "alpha", [self.log_alpha])
            self.target_entropy = 0.5 * math.log(self.size) if self.discrete else -self.size
        else:
            self.target_actor = copy.deepcopy(self.actor)

    def action(self, output, noise):
        if self.discrete:
            return hard_gumbel(output, noise, 1.0 if self.soft else self.s.gumbel_temperature)
        if self.soft:
            return tanh_gaussian(output, noise)[0]
        return output.tanh() if self.s.action_output == "tanh" else 2 * output.softmax(-1) - 1

    def target_action(self, output, noise):
        action, s = self.action(output, noise), self.s
        if self.soft or self.discrete:
            return action
        return (action + (s.target_noise * noise).clamp(-s.target_noise_clip, s.target_noise_clip)).clamp(
            -1, 1
        )

    def value(self, q, output, noise):
        """From the lowest critic's output: each row's value, and its entropy."""
        if not self.soft:
            return q[..., 0], None
        if self.discrete:
            policy = torch.distributions.Categorical(logits=output)
            q, entropy = (policy.probs * q).sum(-1), policy.entropy()
        else:
            q, entropy = q[..., 0], -tanh_gaussian(output, noise)[1]
        return q + self.log_alpha.exp().detach() * entropy, entropy


class Story:
    """What one network sees of a batch. Its memory follows the stored actions."""

    def __init__(self, s, own, observation, following, action, fed=None):
        self.s, self.observation, self.following, self.fed = s, observation, following, fed
        self.burn_in = s.burn_in if s.memory != "none" else 0
        self.step = torch.cat(
            [
                action[..., : action.shape[-1] * s.previous_action],
                own["reward"][..., None][..., : int(s.previous_reward)],
            ],
            -1,
        )
        self.goes_on = (own["valid"] & ~own["terminated"] & ~own["truncated"]).to(observation.dtype)[
            ..., None
        ]

    def outputs(self, net, actions=None, at_next=False):
        """For each row after the burn-in, at its observation or its next one, scoring `actions` if given."""
        state, previous, outputs = net.blank(self.observation.shape[1]), 0 * self.step[0], []
        for t, observation in enumerate(self.observation):
            row = t - self.burn_in
            before = tuple(part.detach() for part in state) if row == 0 else state
            state, output = net.step(before, observation, previous, None if self.fed is None else self.fed[t])
            if row >= 0 and at_next:
                output = net.step(
                    state, self.following[t], self.step[t], None if actions is None else actions[row]
                )[1]
            elif actions is not None and 0 <= row < len(actions):
                output = net.step(before, observation, previous, actions[row])[1]
            outputs += [output] * (row >= 0)
            state, previous = tuple(part * self.goes_on[t] for part in state), self.step[t] * self.goes_on[t]
        return torch.stack(outputs)


class Team:
    def __init__(self, s, observation_spaces, action_spaces):
        self.s, self.updates = s, 0
        widths = [space.shape[0] for space in observation_spaces]
        joint = sum(widths), sum(map(action_size, action_spaces))
        self.members = [
            Member(s, width, space, *joint) for width, space in zip(widths, action_spaces, strict=True)
        ]
        self.burn_in, self.length = (s.burn_in, s.sequence_length) if s.memory != "none" else (0, 1)

    def targets(self, batch, own, next_value):
        """n-step targets. Every agent's sum stops where any agent's episode ends."""
        cut = torch.stack([each["valid"] & (each["terminated"] | each["truncated"]) for each in batch]).any(0)
        targets = []
        for row in range(self.length):
            total, target, going = 0, 0, torch.ones_like(cut[0])
            for k in range(self.s.n_step):
                t = self.burn_in + row + k
                total = total + self.s.gamma**k * own["reward"][t]
                bootstrapped = total + self.s.gamma ** (k + 1) * next_value[row + k] * ~own["terminated"][t]
                target, going = torch.where(going, bootstrapped, target), going & ~cut[t]
            targets.append(target)
        return torch.stack(targets)

    def update(self, batch, target_noises, actor_noises):
        s, members, trained = self.s, self.members, slice(self.burn_in, self.burn_in + self.length)
        batch = [own | {"reward": own["reward"] * s.reward_scale} for own in batch]
        here = [own["valid"][..., None] for own in batch]
        alive = [(own["valid"] & ~own["terminated"])[..., None] for own in batch]
        seen = [own["observation"] * mask for own, mask in zip(batch, here, strict=True)]
        following = [own["next_observation"] * mask for own, mask in zip(batch, alive, strict=True)]
        stored = [
            unit_action(m.space, own["action"], seen[0].dtype) * h
            for m, own, h in zip(members, batch, here, strict=True)
        ]
        stories = [Story(s, *parts) for parts in zip(batch, seen, following, stored, strict=True)]

        with torch.no_grad():  # all from the policies as they were before this update
            next_outputs, next_actions, others = [], [], []
            for i, member in enumerate(members):
                output = stories[i].outputs(
                    member.actor if member.soft else member.target_actor, at_next=True
                )
                next_outputs.append(output)
                next_actions.append(member.target_action(output, target_noises[i]) * alive[i][self.burn_in :])
                if getattr(s, "other_actions", "replay") == "policy":
                    output = stories[i].outputs(member.actor)[: self.length]
                    others.append(member.action(output, actor_noises[i]) * here[i][trained])
                else:
                    others.append(stored[i][trained])

        reports = []
        for i, (member, own) in enumerate(zip(members, batch, strict=True)):

            def joint(actions, mine, i=i, member=member):
                return torch.cat([*actions[:i], 0 * mine if member.lists_q else mine, *actions[i + 1 :]], -1)

            def mean(values, weight=own["valid"][trained]):
                return (values * weight).sum() / weight.sum()

            story = Story(
                s,
                own,
                torch.cat(seen, -1),
                torch.cat(following, -1),
                torch.cat(stored, -1),
                joint(stored, stored[i]),
            )
            with torch.no_grad():
                actions = joint(next_actions, next_actions[i])
                q = torch.stack(
                    [story.outputs(net, actions, at_next=True) for net in member.target_critics]
                ).amin(0)
                target = self.targets(batch, own, member.value(q, next_outputs[i], target_noises[i])[0])
            qs = [story.outputs(net)[: self.length] for net in member.critics]
            qs = [(q * stored[i][trained]).sum(-1) if member.lists_q else q[..., 0] for q in qs]
            loss = s.critic_loss_weight * sum(mean((q - target) ** 2) for q in qs)
            report = {
                "critic_loss": loss,
                "critic_grad_norm": member.critic_optimizer.step(loss, self.updates),
            }

            if member.soft or (self.updates + 1) % s.policy_delay == 0:
                output = stories[i].outputs(member.actor)[: self.length]
                actions = joint(others, member.action(output, actor_noises[i]))
                critics = member.critics if member.soft else member.critics[:1]
                q = torch.stack([story.outputs(net, actions)[: self.length] for net in critics]).amin(0)
                value, entropy = member.value(q, output, actor_noises[i])
                loss = mean(s.pre_tanh_penalty * output[..., : member.size].square().mean(-1) - value)
                report |= {
                    "actor_loss": loss,
                    "actor_grad_norm": member.actor_optimizer.step(loss, self.updates),
                }
                if member.soft:
                    report["alpha_loss"] = member.log_alpha * (mean(entropy).detach() - member.target_entropy)
                    member.alpha_optimizer.step(report["alpha_loss"], self.updates)
                else:
                    polyak(member.target_actor, member.actor, s.tau)
                polyak(member.target_critics, member.critics, s.tau)
            reports.append(report)
        self.updates += 1
        return {key: sum(report[key] for report in reports) / len(reports) for key in reports[0]}
