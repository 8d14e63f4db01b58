"""Runs a case in fnrl and in torch, from the same weights, batches and noise."""

import contextlib
from types import SimpleNamespace

import jax
import numpy as np
import torch

import fnrl
from fnrl import testing
from fnrl.algorithms.defaults import parse_settings
from fnrl.core.trees import take
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.tasks import Team
from tests.batches import batch_for
from tests.parity.reference import on_policy, sequences, single


@contextlib.contextmanager
def precision(dtype):
    torch.set_default_dtype(getattr(torch, dtype))
    try:
        with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):  # no TF32
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def tensors(tree):
    return jax.tree.map(lambda array: torch.tensor(np.asarray(array)), tree)


def layer_map(net):
    net = net[0] if isinstance(net, list) else net
    layers = {"head": "out"} | {name: name for name in ("cell", "log_std") if hasattr(net, name)}
    for ours, theirs in (("encoder", "encoder"), ("hidden", "body")):
        for index, norm in enumerate(getattr(net, theirs).norms if hasattr(net, theirs) else ()):
            layers[f"{ours}_{index}"] = f"{theirs}.linears.{index}"
            if isinstance(norm, torch.nn.LayerNorm):
                layers[f"{ours}_norm_{index}"] = f"{theirs}.norms.{index}"
    return layers


def networks(learner):
    names = {"critics": "critic", "target_critics": "target_critic"}
    found = {name: net for name, net in vars(learner).items() if isinstance(net, torch.nn.Module)}
    return {names.get(name, name): list(net) if name in names else net for name, net in found.items()}


def agent_and_settings(case):
    """A reference gets every setting as a plain value."""
    network = {key: value for key, value in case.settings.items() if key in NetworkConfig.model_fields}
    agent = {key: value for key, value in case.settings.items() if key not in (*network, "state_space")}
    configs = parse_settings(agent | {"name": case.algorithm}, network)
    settings = SimpleNamespace(**configs[0].plain(), **configs[1].plain())
    return getattr(fnrl, case.algorithm)(case.observations, case.actions, **case.settings), settings


class Pair:
    def __init__(self, case, dtype):
        self.case, self.dtype = case, dtype
        self.agent, self.s = agent_and_settings(case)
        self.state = jax.jit(self.agent.init)(jax.random.key(1))
        s = self.s
        self.team = Team(case.observations, case.actions) if isinstance(case.observations, dict) else None
        if self.team:
            spaces = ([own[name] for name in self.team.names] for own in (case.observations, case.actions))
            self.reference = sequences.Team(s, *spaces)
        elif s.memory != "none":
            self.reference = sequences.Team(s, [case.observations], [case.actions])
        else:
            sac = single.DiscreteSAC if hasattr(case.actions, "n") else single.SAC
            kinds = {"ddpg": single.DDPG, "td3": single.TD3, "sac": sac, "ppo": on_policy.PPO}
            self.reference = kinds[case.algorithm](s, case.observations, case.actions)
        self.learners = getattr(self.reference, "members", [self.reference])
        for state, learner in zip(self.states(), self.learners, strict=True):
            for role, net in networks(learner).items():
                testing.to_torch(getattr(state, role), net, layer_map(net))
        if s.normalize_observations:
            seen = np.random.default_rng(0).normal(1, 3, (5, 8, 3)).astype(dtype)
            for rows in seen:
                self.state = jax.jit(self.agent.observe)(self.state, rows)
            self.reference.seen = torch.tensor(seen).flatten(0, 1)
        self._update = jax.jit(lambda s, b, k: (*self.agent.update(s, b, k), self.agent.draw_noise(k, b)))

    def states(self):
        """Each agent's own state."""
        state = jax.device_get(self.state)
        if not self.team:
            return [state]
        own = {name: value for name, value in state._asdict().items() if name in state._fields[:8] and value}
        places = [(g, i) for g, group in enumerate(self.team.groups) for i in range(len(group.names))]
        return [state._replace(**{name: take(value[g], i) for name, value in own.items()}) for g, i in places]

    def update(self, number):
        """One update on each side. Returns their metrics."""
        case = self.case
        options = {"absences": True} if self.team else {}
        batch = batch_for(
            self.agent, case.observations, case.actions, case.batch_size, number, self.dtype, **options
        )
        self.state, ours, noise = self._update(self.state, batch, jax.random.key(number))
        batch, noise = tensors((batch._asdict(), noise))
        if self.team:
            timed = (lambda x: x) if self.agent.window else (lambda x: x[None])
            rows = [
                {key: timed(value[name]) for key, value in batch.items() if value is not None}
                for name in self.team.names
            ]
            each = [
                [x if x.ndim == 3 else x[None] for group in part for x in group.unbind(-2)]
                for part in zip(*noise, strict=True)
            ]
            each[0] = [x.expand(self.s.n_step, -1, -1) if self.s.memory == "none" else x for x in each[0]]
            theirs = self.reference.update(rows, *each)
        elif self.s.memory != "none":
            rows = batch | {"valid": torch.ones_like(batch["terminated"])}
            theirs = self.reference.update([rows], [noise.target], [noise.actor])
        else:
            theirs = self.reference.update(batch, *([noise] if case.algorithm == "ppo" else noise))
        return {key: ours[key] for key in theirs}, theirs

    def gradients(self, role):
        ours, theirs = [], []
        for state, learner in zip(self.states(), self.learners, strict=True):
            net = networks(learner)[role]
            ours.append(testing.first_gradient(state, role))
            theirs.append(testing.gradients_from_torch(net, layer_map(net)))
        return ours, theirs

    def everything(self):
        """Parameters, targets, optimiser moments and alpha, on each side."""
        ours, theirs = {}, {}
        for index, (state, learner) in enumerate(zip(self.states(), self.learners, strict=True)):
            for role, net in networks(learner).items():
                ours[f"{index}.{role}"] = getattr(state, role)
                theirs[f"{index}.{role}"] = testing.from_torch(net, layer_map(net))
                if optimizer := getattr(learner, f"{role}_optimizer", None):
                    ours[f"{index}.{role} moments"] = testing.adam_moments(state, role)
                    theirs[f"{index}.{role} moments"] = testing.adam_moments_from_torch(
                        net, layer_map(net), optimizer.adam
                    )
            if state.log_alpha is not None:
                adam = learner.alpha_optimizer.adam.state[learner.log_alpha]
                ours[f"{index}.alpha"] = (
                    np.exp(state.log_alpha),
                    state.alpha_optimizer.mu[0][0],
                    state.alpha_optimizer.nu[0][0],
                )
                theirs[f"{index}.alpha"] = learner.log_alpha.exp(), adam["exp_avg"], adam["exp_avg_sq"]
        return ours, theirs


def first_step(case, kind=Pair):
    """Losses, gradient norms and raw gradients of each network's first step, in float32."""
    # Adam's moment gives the gradient back, and these would be mixed into it.
    plain = {"actor_weight_decay": 0, "critic_weight_decay": 0, "max_grad_norm": None}
    # The actor's gradient is taken after the critic's first step. With a tiny epsilon that step is the
    # sign of each entry, which would blow the rounding of a near-zero gradient up to a whole step.
    plain["adam_epsilon"] = 1e-4
    one_minibatch = (
        {"epochs": 1, "minibatch_size": 10**6, "normalize_advantages": False}
        if case.algorithm.endswith("ppo")
        else {}
    )
    # Among a thousand samples, some ReLU's input is within rounding of 0, where the two sides can differ.
    case = case._replace(batch_size=min(case.batch_size, 256))
    with precision("float32"):
        pair, sides = kind(case._replace(settings=case.settings | plain | one_minibatch), "float32"), {}
        sides["first metrics"] = pair.update(1)
        sides["critic"] = pair.gradients("critic")
        for number in range(2, getattr(pair.s, "policy_delay", 1) + 1):
            sides["delayed metrics"] = pair.update(number)
        sides["actor"] = pair.gradients("actor")
        return testing.compare(*({key: both[side] for key, both in sides.items()} for side in (0, 1)), 1e-5)


def long_run(case, kind=Pair, updates=100):
    with precision("float64"):
        pair = kind(case, "float64")
        metrics = [pair.update(number) for number in range(1, updates + 1)]
        ours, theirs = pair.everything()
        sides = [{"first metrics": metrics[0][side], "metrics": metrics[-1][side]} for side in (0, 1)]
        return testing.compare(ours | sides[0], theirs | sides[1], 1e-9)
