"""The networks of the named methods. Each keeps its layers in `layers`, and has torch's training flag."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class BatchRenorm(nn.Module):
    """torch's batch norm, but with the biased running variance. It renormalises after `warmup` passes."""

    def __init__(self, width, momentum, eps, warmup=None):
        super().__init__()
        self.momentum, self.eps, self.warmup = momentum, eps, warmup
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        if warmup is not None:
            self.register_buffer("passes", torch.tensor(0))

    def forward(self, x):
        if not self.training:
            return (x - self.mean) / (self.variance + self.eps).sqrt() * self.weight + self.bias
        y = F.batch_norm(x, None, None, training=True, eps=self.eps)
        variance, mean = torch.var_mean(x.detach(), 0, correction=0)
        if self.warmup is not None:
            if self.passes >= self.warmup:
                running_std = (self.variance + self.eps).sqrt()
                r = ((variance + self.eps).sqrt() / running_std).clamp(1 / 3, 3)
                d = ((mean - self.mean) / running_std).clamp(-5, 5)
                y = y * r + d
            self.passes += 1
        self.mean.lerp_(mean, 1 - self.momentum)
        self.variance.lerp_(variance, 1 - self.momentum)
        return y * self.weight + self.bias


class Scaler(nn.Module):
    def __init__(self, width, init, scale):
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), scale))
        self.factor = init / scale

    def forward(self, x):
        return self.factor * self.weight * x


class Network(nn.Module):
    def __init__(self, s, widths, inputs, outputs, critic):
        super().__init__()
        self.s, self.widths, self.critic = s, widths, critic
        self.layers = nn.ModuleDict(self.build(inputs, outputs))

    def chain(self, x, *names):
        for name in names:
            x = F.relu(x) if name == "relu" else self.layers[name](x)
        return x

    @torch.no_grad()
    def normalize_weights(self):
        for layer in self.layers.values():
            if isinstance(layer, nn.Linear):
                layer.weight.copy_(F.normalize(layer.weight, dim=1, eps=1e-8))


class Plain(Network):
    """With DroQ's dropout and LayerNorm in a critic. `kept` holds a dropout mask for each layer."""

    def build(self, inputs, outputs):
        layers = {}
        for i, width in enumerate(self.widths):
            layers[f"hidden_{i}"] = nn.Linear(inputs, width)
            if self.critic and self.s.critic_layer_norm:
                layers[f"hidden_norm_{i}"] = nn.LayerNorm(width)
            inputs = width
        return layers | {"head": nn.Linear(inputs, outputs)}

    def forward(self, x, kept=None):
        for i in range(len(self.widths)):
            x = self.layers[f"hidden_{i}"](x)
            if kept is not None:
                x = x * kept[i] / (1 - self.s.critic_dropout)
            if f"hidden_norm_{i}" in self.layers:
                x = self.layers[f"hidden_norm_{i}"](x)
            x = F.relu(x)
        return self.layers["head"](x)


class CrossQ(Network):
    def build(self, inputs, outputs):
        norm = {"momentum": self.s.batch_norm_momentum, "eps": 1e-3, "warmup": self.s.renorm_warmup}
        layers = {"input_norm": BatchRenorm(inputs, **norm)}
        for i, width in enumerate(self.widths):
            layers |= {
                f"hidden_{i}": nn.Linear(inputs, width),
                f"hidden_norm_{i}": BatchRenorm(width, **norm),
            }
            inputs = width
        return layers | {"head": nn.Linear(inputs, outputs)}

    def forward(self, x, kept=None):
        x = self.chain(x, "input_norm")
        for i in range(len(self.widths)):
            x = self.chain(x, f"hidden_{i}", "relu", f"hidden_norm_{i}")
        return self.chain(x, "head")


class XQC(Network):
    def build(self, inputs, outputs):
        layers = {"input_norm": BatchRenorm(inputs, self.s.batch_norm_momentum, 1e-3)}
        for i, width in enumerate(self.widths):
            layers[f"hidden_{i}"] = nn.Linear(inputs, width, bias=False)
            layers[f"hidden_norm_{i}"] = BatchRenorm(width, self.s.batch_norm_momentum, 1e-3)
            inputs = width
        return layers | {"head": nn.Linear(inputs, outputs)}

    def forward(self, x, kept=None):
        x = self.chain(x, "input_norm")
        for i in range(len(self.widths)):
            x = self.chain(x, f"hidden_{i}", f"hidden_norm_{i}", "relu")
        return self.chain(x, "head")


class Simba(Network):
    def build(self, inputs, outputs):
        h = self.widths[0]
        layers = {"embed_0": nn.Linear(inputs, h)}
        for i in range(len(self.widths)):
            layers[f"block_norm_{i}"] = nn.LayerNorm(h, eps=1e-6)
            layers[f"widen_{i}"] = nn.Linear(h, 4 * h)
            layers[f"narrow_{i}"] = nn.Linear(4 * h, h)
        return layers | {"output_norm": nn.LayerNorm(h, eps=1e-6), "head": nn.Linear(h, outputs)}

    def forward(self, x, kept=None):
        x = self.chain(x, "embed_0")
        for i in range(len(self.widths)):
            x = x + self.chain(x, f"block_norm_{i}", f"widen_{i}", "relu", f"narrow_{i}")
        return self.chain(x, "output_norm", "head")


class FlashSAC(Network):
    def build(self, inputs, outputs):
        h, momentum = self.widths[0], self.s.batch_norm_momentum
        layers = {
            "input_norm": BatchRenorm(inputs, momentum, 1e-5),
            "embed_0": nn.Linear(inputs, h, bias=False),
        }
        for i in range(len(self.widths)):
            layers[f"widen_{i}"] = nn.Linear(h, 4 * h, bias=False)
            layers[f"widen_norm_{i}"] = BatchRenorm(4 * h, momentum, 1e-5)
            layers[f"narrow_{i}"] = nn.Linear(4 * h, h, bias=False)
            layers[f"narrow_norm_{i}"] = BatchRenorm(h, momentum, 1e-5)
        return layers | {"output_norm": nn.RMSNorm(h, eps=1e-6), "head": nn.Linear(h, outputs)}

    def forward(self, x, kept=None):
        x = self.chain(x, "input_norm", "embed_0")
        for i in range(len(self.widths)):
            y = self.chain(x, f"widen_{i}", f"widen_norm_{i}", "relu")
            x = x + self.chain(y, f"narrow_{i}", f"narrow_norm_{i}", "relu")
        return self.chain(x, "output_norm", "head")

    @torch.no_grad()
    def normalize_weights(self):
        super().normalize_weights()
        for layer in self.layers.values():
            if not isinstance(layer, nn.Linear):
                factor = math.sqrt(len(layer.weight)) / torch.cat(list(layer.parameters())).norm()
                for parameter in layer.parameters():
                    parameter.mul_(factor)


class SimbaV2(Network):
    def build(self, inputs, outputs):
        h, blocks = self.widths[0], len(self.widths)
        self.heads = 1 if self.critic else 2
        layers = {
            "embed_0": nn.Linear(inputs + 1, h, bias=False),
            "embed_0_scaler": Scaler(h, math.sqrt(2 / h), math.sqrt(2 / h)),
        }
        for i in range(blocks):
            layers[f"widen_{i}"] = nn.Linear(h, 4 * h, bias=False)
            layers[f"widen_{i}_scaler"] = Scaler(4 * h, math.sqrt(2 / (4 * h)), math.sqrt(2 / (4 * h)))
            layers[f"narrow_{i}"] = nn.Linear(4 * h, h, bias=False)
            layers[f"step_{i}"] = Scaler(h, 1 / (blocks + 1), 1 / math.sqrt(h))
        for i in range(self.heads):
            layers[f"neck_{i}"] = nn.Linear(h, h, bias=False)
            layers[f"neck_{i}_scaler"] = Scaler(h, 1.0, 1.0)
            layers[f"head_{i}"] = nn.Linear(h, outputs // self.heads)
        return layers

    def forward(self, x, kept=None):
        x = F.normalize(F.pad(x, (0, 1), value=3.0), eps=1e-8)
        x = F.normalize(self.chain(x, "embed_0", "embed_0_scaler"), eps=1e-8)
        for i in range(len(self.widths)):
            y = self.chain(x, f"widen_{i}", f"widen_{i}_scaler", "relu") + 1e-8
            y = F.normalize(self.chain(y, f"narrow_{i}"), eps=1e-8)
            x = F.normalize(x + self.chain(y - x, f"step_{i}"), eps=1e-8)
        parts = [self.chain(x, f"neck_{i}", f"neck_{i}_scaler", f"head_{i}") for i in range(self.heads)]
        return torch.cat(parts, 1)


KINDS = {
    "mlp": Plain,
    "batch_renorm": CrossQ,
    "batch_norm": XQC,
    "residual": Simba,
    "residual_batch_norm": FlashSAC,
    "hyperspherical": SimbaV2,
}
