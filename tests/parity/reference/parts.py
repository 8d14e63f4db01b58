"""Networks, optimisers and small formulas that the references share."""

import math

import torch
from torch import nn
from torch.distributions import Normal, TanhTransform
from torch.nn import functional as F

CELLS = {"rnn": nn.RNNCell, "gru": nn.GRUCell, "lstm": nn.LSTMCell}


class Layers(nn.Module):
    """Linear, optional LayerNorm and activation. `extra` more inputs join at layer `join`."""

    def __init__(self, inputs, widths, norm, activation, extra=0, join=None, activate_last=True):
        super().__init__()
        sizes = [inputs, *widths]
        self.linears = nn.ModuleList(
            nn.Linear(sizes[i] + extra * (i == join), w) for i, w in enumerate(widths)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(w) if norm else nn.Identity() for w in widths)
        self.activation, self.join, self.activate_last, self.outputs = (
            activation,
            join,
            activate_last,
            sizes[-1],
        )

    def forward(self, x, extra=None):
        for i, (linear, norm) in enumerate(zip(self.linears, self.norms, strict=True)):
            x = norm(linear(torch.cat([x, extra], -1) if i == self.join and extra is not None else x))
            if self.activate_last or i < len(self.linears) - 1:
                x = getattr(F, self.activation)(x)
        return x


class Net(nn.Module):
    def __init__(self, s, inputs, outputs, critic=False, action=0, previous=0):
        super().__init__()
        hidden = s.critic_hidden if critic and s.critic_hidden is not None else s.hidden
        norm = s.critic_layer_norm if critic and s.critic_layer_norm is not None else s.layer_norm
        self.s, depth = s, len(s.encoder) if s.memory != "none" else 0
        join = depth if s.action_layer is None else s.action_layer
        if s.memory != "none":
            self.encoder = Layers(
                inputs + previous, s.encoder, norm, s.activation, action, join, s.encoder_activation
            )
            self.cell = CELLS[s.memory](self.encoder.outputs, s.memory_size)
            inputs = s.memory_size + inputs * s.bypass
        self.body = Layers(inputs, hidden, norm, s.activation, action, join - depth)
        self.joins_at_head = bool(action) and join - depth == len(hidden)
        self.out = nn.Linear(self.body.outputs + action * self.joins_at_head, outputs)

    def forward(self, observation, action=None):
        x = self.body(observation, action)
        return self.out(torch.cat([x, action], -1) if self.joins_at_head else x)

    def blank(self, batch):
        zeros = torch.zeros(batch, self.s.memory_size, dtype=self.out.weight.dtype)
        return (zeros, zeros) if self.s.memory == "lstm" else (zeros,)

    def step(self, state, observation, previous, action=None):
        """One time step: the new state, and the output."""
        if self.s.memory == "none":
            return state, self(observation, action)
        x = self.encoder(torch.cat([observation, previous], -1), action)
        state = self.cell(x, state) if self.s.memory == "lstm" else (self.cell(x, state[0]),)
        return state, self(torch.cat([state[0], observation], -1) if self.s.bypass else state[0], action)


class Optimizer:
    def __init__(self, s, role, parameters):
        self.s, self.parameters, self.rate = s, list(parameters), getattr(s, f"{role}_lr")
        self.clip = None if role == "alpha" else s.max_grad_norm
        kind = torch.optim.Adam if s.weight_decay_mode == "coupled" else torch.optim.AdamW
        decay = getattr(s, f"{role}_weight_decay", 0.0)
        betas = (0.9, 0.999) if role == "alpha" else (s.adam_beta1, s.adam_beta2)
        self.adam = kind(self.parameters, self.rate, betas, eps=s.adam_epsilon, weight_decay=decay)

    def step(self, loss, update):
        """Returns the gradient's norm before clipping. `update` counts from 0."""
        s, left = self.s, 1.0
        if s.lr_schedule != "constant":
            progress = min(update / s.lr_schedule_updates, 1)
            left = 1 - progress if s.lr_schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
            left = s.lr_final_fraction + (1 - s.lr_final_fraction) * left
        self.adam.param_groups[0]["lr"] = self.rate * left
        self.adam.zero_grad()
        loss.backward(inputs=self.parameters)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.clip or math.inf)
        self.adam.step()
        return norm


@torch.no_grad()
def polyak(target, source, tau):
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.mul_(1 - tau).add_(new, alpha=tau)


def tanh_gaussian(output, noise):
    mean, log_std = output.chunk(2, -1)
    normal = Normal(mean, log_std.clamp(-20, 2).exp(), validate_args=False)
    sample = mean + normal.scale * noise
    log_prob = normal.log_prob(sample) - TanhTransform().log_abs_det_jacobian(sample, None)
    return sample.tanh(), log_prob.sum(-1)


def hard_gumbel(logits, noise, temperature=1.0):
    soft = ((logits + noise) / temperature).softmax(-1)
    return F.one_hot(soft.argmax(-1), logits.shape[-1]).to(soft.dtype) - soft.detach() + soft


def unit_action(space, action, dtype):
    """An env's action in [-1, 1], or one-hot."""
    if hasattr(space, "n"):
        return F.one_hot(action.long() - int(space.start), int(space.n)).to(dtype)
    low, high = (torch.tensor(bound, dtype=dtype) for bound in (space.low, space.high))
    return 2 * (action - low) / (high - low) - 1


def action_size(space):
    return int(space.n) if hasattr(space, "n") else space.shape[0]


def standardize(observation, seen):
    """By the statistics of the rows `seen`."""
    return ((observation - seen.mean(0)) / (seen.var(0, unbiased=False) + 1e-8).sqrt()).clamp(-10, 10)
