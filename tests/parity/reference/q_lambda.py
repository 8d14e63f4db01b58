"""PQN, and the teams that learn Q: IDQN, VDN, QMIX and PQN-VDN. An agent's rows are `[T, B, ...]`."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from .parts import Net, Optimizer, polyak
from .rollouts import History


def returns(s, reward, goes_on, cut, next_value):
    found = torch.zeros_like(reward)
    for t in reversed(range(len(reward))):
        is_last = t == len(reward) - 1
        mixed = next_value[t] + (0 if is_last else s.td_lambda * (found[t + 1] - next_value[t]) * ~cut[t])
        found[t] = reward[t] + s.gamma * goes_on[t] * mixed
    return found


def greedy(q, choosing, legal):
    return q.gather(-1, choosing.masked_fill(legal == 0, -torch.inf).argmax(-1, True))[..., 0]


class Member:
    """One agent, which may have its network in common with others."""

    def __init__(self, s, net, identity):
        self.s, self.net, self.identity, self.history = s, net, identity, History(s, net)

    def inputs(self, rows):
        seen, following = (
            torch.cat([rows[key], self.identity.expand(*rows["reward"].shape, -1)], -1)
            for key in ("observation", "following")
        )
        read = rows["encoded"][..., : rows["encoded"].shape[-1] * self.s.previous_action]
        goes_on = rows["valid"] & ~rows["terminated"] & ~rows["truncated"]
        return seen, read, goes_on[..., None].to(seen.dtype), following

    def over_a_window(self, net, rows, burn_in):
        """Q at s and at s', after the burn-in."""
        history, inputs = History(self.s, net), self.inputs(rows)
        start = net.blank(rows["reward"].shape[1]), torch.zeros_like(inputs[1][0])
        if burn_in:
            with torch.no_grad():
                start = history.unroll(*start, *(own[:burn_in] for own in inputs))[3]
        q, next_q, _, _ = history.unroll(*start, *(own[burn_in:] for own in inputs))
        return q, torch.stack(next_q)

    def over_sequences(self, rows, times, columns):
        """The same, from the memories with which the rollout was collected."""
        before = [self.history.before[t] for t in times[0]]
        state = [[part[b] for part in own] for (own, _), b in zip(before, columns[0], strict=True)]
        previous = torch.stack([own[b] for (_, own), b in zip(before, columns[0], strict=True)])
        start = tuple(map(torch.stack, zip(*state, strict=True)))
        q, next_q, _, _ = self.history.unroll(
            start, previous, *(own[times, columns] for own in self.inputs(rows))
        )
        return q, torch.stack(next_q)


class Mixer(nn.Module):
    def __init__(self, s, state, agents):
        super().__init__()
        hidden, width = s.hypernetwork_size, s.mixer_size
        self.w1_hidden, self.w1 = nn.Linear(state, hidden), nn.Linear(hidden, agents * width)
        self.w2_hidden, self.w2 = nn.Linear(state, hidden), nn.Linear(hidden, width)
        self.b2_hidden, self.b2 = nn.Linear(state, width), nn.Linear(width, 1)
        self.b1 = nn.Linear(state, width)

    def forward(self, q, state):
        w1 = self.w1(self.w1_hidden(state).relu()).abs().unflatten(-1, (q.shape[-1], -1))
        hidden = F.elu(q[..., None, :] @ w1 + self.b1(state)[..., None, :])
        w2 = self.w2(self.w2_hidden(state).relu()).abs()
        return (hidden @ w2[..., None])[..., 0] + self.b2(self.b2_hidden(state).relu())


class Learner:
    """`sizes` has each agent's inputs and actions. PQN is a team of one, with half the loss."""

    def __init__(self, s, sizes, shared, state_size=0):
        self.s, self.updates = s, 0
        identities = torch.eye(len(sizes))[:, : len(sizes) * shared]
        self.nets = nn.ModuleList(
            Net(s, inputs + identities.shape[1], actions, True, previous=actions * s.previous_action)
            for inputs, actions in sizes[: 1 if shared else None]
        )
        self.members = [Member(s, self.nets[0 if shared else i], own) for i, own in enumerate(identities)]
        self.mixer = Mixer(s, state_size, len(sizes)) if s.name == "qmix" else nn.Identity()
        self.online = nn.ModuleList([self.nets, self.mixer])
        self.optimizer = Optimizer(s, "critic", self.online.parameters())

    def mix(self, mixer, q, state):
        if self.s.name == "qmix":
            return mixer(q, state)
        return q if self.s.name == "idqn" else q.sum(-1, keepdim=True)

    def targets(self, team, next_q, choosing, mixer=None, next_state=None):
        reward, valid, terminated, truncated = (
            torch.stack([rows[key] for rows in team], -1)
            for key in ("reward", "valid", "terminated", "truncated")
        )
        each = [greedy(*own, rows["next_mask"]) for *own, rows in zip(next_q, choosing, team, strict=True)]
        goes_on, cut, reward = valid & ~terminated, valid & (terminated | truncated), reward * valid
        next_value = self.mix(mixer, torch.stack(each, -1) * goes_on, next_state)
        if self.s.name != "idqn":
            reward, goes_on, cut = reward.sum(-1, True), goes_on.any(-1, True), cut.any(-1, True)
        return returns(self.s, reward, goes_on, cut, next_value).detach()

    def step(self, team, q, target, state=None):
        valid = torch.stack([rows["valid"] for rows in team], -1)
        each = torch.stack([(own * rows["encoded"]).sum(-1) for own, rows in zip(q, team, strict=True)], -1)
        errors = (self.mix(self.mixer, each * valid, state) - target).square()
        loss = errors[valid if self.s.name == "idqn" else valid.any(-1, True)].mean()
        loss = loss / 2 if self.s.name == "pqn" else loss
        self.optimizer.step(loss, self.updates)
        return loss.detach()

    def learn_from_replay(self, team, state, next_state):
        if not self.updates:
            self.target = copy.deepcopy(self.online)
        burn_in = self.s.burn_in * (self.s.memory != "none")
        both = list(zip(self.members, team, strict=True))
        q, choosing = zip(
            *(member.over_a_window(member.net, rows, burn_in) for member, rows in both), strict=True
        )
        next_q = [
            member.over_a_window(self.target[0][index % len(self.nets)], rows, burn_in)[1]
            for index, (member, rows) in enumerate(both)
        ]
        team = [{key: own[burn_in:] for key, own in rows.items()} for rows in team]
        choosing = choosing if self.s.double else next_q
        target = self.targets(team, next_q, choosing, self.target[1], next_state[burn_in:])
        loss = self.step(team, q, target, state[burn_in:])
        self.updates += 1
        if self.updates % self.s.target_every == 0:
            polyak(self.target, self.online, self.s.tau)
        return loss

    def learn_from_a_rollout(self, team, orders):
        s, losses, both = self.s, [], list(zip(self.members, team, strict=True))
        with torch.no_grad():
            next_q = [member.history.collect(*member.inputs(rows))[1] for member, rows in both]
        whole = self.targets(team, next_q, next_q)
        length, width = 1 if s.memory == "none" else s.sequence_length, whole.shape[1]
        for chosen in (each for order in orders for each in order.long().chunk(s.minibatches)):
            times = chosen // width * length + torch.arange(length)[:, None]
            at = (times, (chosen % width).expand_as(times))
            q, next_q = zip(*(member.over_sequences(rows, *at) for member, rows in both), strict=True)
            part = [{key: own[at] for key, own in rows.items()} for rows in team]
            losses.append(
                self.step(part, q, whole[at] if s.memory == "none" else self.targets(part, next_q, next_q))
            )
        self.updates += 1
        return torch.stack(losses).mean()
