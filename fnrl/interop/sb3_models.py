"""A Stable-Baselines3 or sb3-contrib zip as a `Layout`. The import acts as `predict` does, or is refused."""

import json
import logging
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.interop.sb3_cnn import cnn_settings, encoder_of, has_nature_cnn
from fnrl.interop.sb3_settings import hyperparameters, unpickled
from fnrl.interop.sb3_spaces import check_spaces, input_order, parts_of, space_of
from fnrl.interop.torch_files import read_tensors
from fnrl.interop.torch_layers import LayerMap, Layout, mlp_map
from fnrl.interop.vec_normalize import LastSeen, as_observation
from fnrl.spaces.actions import BoxActions
from fnrl.spaces.tasks import Solo, Task

log = logging.getLogger("fnrl")

_ACTIVATIONS = ("ReLU", "Tanh", "ELU", "SiLU")
_PLAIN_EXTRACTORS = ("FlattenExtractor", "CombinedExtractor", "NatureCNN")
# A zip does not name its algorithm, but each of these has a hyperparameter of its own.
_OTHER_ALGORITHMS = {"cg_max_steps": "TRPO", "n_delta": "ARS"}
_LOG_STD_AFTER_SDE = -2.0  # gSDE's noise has no counterpart, so further training starts from this


@dataclass(frozen=True)
class _Model:
    path: Path
    data: Mapping[str, Any]
    tensors: dict[str, np.ndarray]

    @property
    def options(self) -> Mapping[str, Any]:
        """`policy_kwargs`, with each class as its text."""
        return self.data.get("policy_kwargs", {})

    @property
    def uses_sde(self) -> bool:
        return bool(self.data.get("use_sde"))

    def numbers(self, prefix: str, tensor: str) -> list[int]:
        """Of the modules of an `nn.Sequential` that have this tensor."""
        pattern = re.compile(rf"{re.escape(prefix)}(\d+)\.{tensor}")
        return sorted({int(found[1]) for name in self.tensors if (found := pattern.match(name))})

    def linears(self, prefix: str) -> list[str]:
        return [f"{prefix}.{number}" for number in self.numbers(f"{prefix}.", "weight")]

    def refuse(self, what: str) -> ConfigError:
        return ConfigError(f"{self.path} {what}, which cannot be imported")


def _activation(model: _Model, default: str) -> str:
    text = str(model.options.get("activation_fn", f"<class 'torch.nn.{default}'>"))
    found = re.fullmatch(r"<class 'torch\.nn\.(?:modules\.activation\.)?(\w+)'>", text)
    if not found or found[1] not in _ACTIVATIONS:
        raise model.refuse(f"has the `activation_fn` {text}, and not one of {', '.join(_ACTIVATIONS)}")
    return found[1].lower()


def _policy_module(data: Mapping[str, Any]) -> str:
    return str(data.get("policy_class", {}).get("__module__", "stable_baselines3"))


def _check_is_plain(model: _Model) -> None:
    extractor = str(model.options.get("features_extractor_class", ""))
    is_plain = any(
        f"stable_baselines3.common.torch_layers.{name}'" in extractor for name in _PLAIN_EXTRACTORS
    )
    if extractor and not is_plain:
        raise model.refuse(f"has the features extractor {extractor}")
    if any("features_extractor" in name for name in model.tensors) and not has_nature_cnn(model.tensors):
        raise model.refuse("reads a Dict that holds images")
    if has_nature_cnn(model.tensors) and not model.options.get("normalize_images", True):
        raise model.refuse("has `normalize_images=False`")
    module = _policy_module(model.data)
    if module.partition(".")[0] not in ("stable_baselines3", "sb3_contrib"):
        raise ConfigError(
            f"{model.path} has a policy class of its own, from `{module}`, which may do anything "
            "with its layers. If it only sets their sizes, import it with `--layers`."
        )
    if any("lstm" in name for name in model.tensors):
        raise model.refuse("is a RecurrentPPO model")


def _critics(model: _Model) -> dict[str, list[LayerMap]]:
    if not (members := model.numbers("critic.qf", "")):
        raise ConfigError(f"{model.path} is not a DDPG, TD3, SAC, TQC, CrossQ, DQN, QR-DQN, PPO or A2C model")
    roles = {"critic": "critic", "target_critic": "critic_target"}
    return {
        role: [mlp_map(*model.linears(f"{prefix}.qf{k}")) for k in members]
        for role, prefix in roles.items()
        if model.linears(f"{prefix}.qf0")
    }


def _td3(model: _Model) -> Layout:
    networks = _critics(model)
    for role, prefix in (("actor", "actor.mu"), ("target_actor", "actor_target.mu")):
        networks[role] = [mlp_map(*model.linears(prefix))]
    settings = {"network.activation": _activation(model, "ReLU"), "agent.action_output": "tanh"}
    defaults = hyperparameters(model.data, "td3")
    return Layout(
        "Stable-Baselines3 DDPG or TD3", model.tensors, [networks], ("ddpg", "td3"), settings, defaults
    )


def _sac(model: _Model, variables: Mapping[str, np.ndarray]) -> Layout:
    networks = _critics(model)
    mean = next(iter(model.linears("actor.mu")), "actor.mu")  # gSDE puts it before a clip
    networks["actor"] = [
        mlp_map(*model.linears("actor.latent_pi"), mean if model.uses_sde else (mean, "actor.log_std"))
    ]
    tuned = "log_ent_coef" in variables
    alpha = np.exp(variables["log_ent_coef"]) if tuned else variables["ent_coef_tensor"]
    clip = model.options.get("clip_mean", 2.0) if model.uses_sde else 0
    settings = {
        "network.activation": _activation(model, "ReLU"),
        "agent.deterministic": False,
        "agent.soft_log_std": False,
    }
    settings |= {
        "agent.alpha": alpha.item(),
        "agent.tune_alpha": tuned,
        "agent.clip_mean": clip if clip > 0 else None,
    }
    defaults = hyperparameters(model.data, "sac")
    layout = Layout("Stable-Baselines3 SAC", model.tensors, [networks], ("sac",), settings, defaults)

    outputs = len(model.tensors[model.linears("critic.qf0")[-1] + ".bias"])
    if outputs > 1 or "top_quantiles_to_drop_per_net" in model.data:
        settings |= {"agent.critic_head": "quantile", "agent.quantiles": outputs}
        defaults |= {"agent.actor_q": "mean", "agent.critic_loss_weight": 1 / len(networks["critic"])}
        return replace(layout, name="sb3-contrib TQC", algorithms=("sac", "tqc"))
    if "target_critic" in networks:
        return layout
    settings["agent.target_critic"] = False
    defaults |= {"agent.adam_beta1": 0.5, "agent.alpha_loss_factor": "log_alpha"}
    if model.numbers("critic.qf0.", "ra_mean"):
        if model.options.get("batch_norm_eps", 1e-3) != 1e-3 or not model.linears("actor.latent_pi"):
            raise model.refuse(
                "has CrossQ's batch norm with another `batch_norm_eps`, or with no hidden layer"
            )
        settings["network.torso"] = "batch_renorm"
        defaults["network.batch_norm_momentum"] = 1 - model.options.get("batch_norm_momentum", 0.01)
        defaults["network.renorm_warmup"] = model.options.get("renorm_warmup_steps", 100_000)
    return replace(layout, name="sb3-contrib CrossQ", algorithms=("sac", "crossq"))


def _dqn(model: _Model) -> Layout:
    net = "q_net" if model.linears("q_net.q_net") else "quantile_net"
    roles = {"critic": f"{net}.{net}", "target_critic": f"{net}_target.{net}"}
    networks: dict[str, list[LayerMap]] = {
        role: [mlp_map(*model.linears(own))] for role, own in roles.items()
    }
    settings = {
        "network.activation": _activation(model, "ReLU"),
        "agent.dueling": False,
        "agent.noisy": False,
    }
    if net == "quantile_net":
        actions = spaces.flatdim(space_of(unpickled(model.data["action_space"])))
        outputs = len(model.tensors[model.linears(roles["critic"])[-1] + ".bias"])
        settings |= {"agent.critic_head": "quantile", "agent.quantiles": outputs // actions}
    name = "Stable-Baselines3 DQN" if net == "q_net" else "sb3-contrib QR-DQN"
    return Layout(name, model.tensors, [networks], ("dqn",), settings, hyperparameters(model.data, "dqn"))


def _by_action(critic: Tree, quantiles: int) -> Tree:
    """QR-DQN's outputs have all the actions of a quantile together, and fnrl's the quantiles of an action."""
    order = np.arange(len(critic["head"]["bias"])).reshape(quantiles, -1).T.ravel()
    return critic | {"head": {name: own[..., order] for name, own in critic["head"].items()}}


def _ppo(model: _Model) -> Layout:
    if model.options.get("squash_output"):
        raise model.refuse("has PPO's `squash_output`")
    shared = model.linears("mlp_extractor.shared_net")  # before version 2. Each network gets a copy
    networks: dict[str, list[LayerMap]] = {
        "actor": [mlp_map(*shared, *model.linears("mlp_extractor.policy_net"), "action_net")],
        "critic": [mlp_map(*shared, *model.linears("mlp_extractor.value_net"), "value_net")],
    }
    settings = {"network.activation": _activation(model, "Tanh"), "agent.normalize_values": False}
    defaults = {"agent.adam_epsilon": 1e-5} | hyperparameters(model.data, "ppo")
    defaults["env.action_masks"] = _policy_module(model.data).startswith("sb3_contrib.common.maskable")
    return Layout("Stable-Baselines3 PPO or A2C", model.tensors, [networks], ("ppo",), settings, defaults)


def _ppo_head(model: _Model, actor: Tree, task: Solo) -> Tree:
    """Its Box actions are in the env's units, and a MultiBinary has one logit for each entry."""
    head = actor["head"]
    if isinstance(task.actions.space, spaces.MultiBinary):
        both = {name: np.stack([0 * own, own], -1).reshape(*own.shape[:-1], -1) for name, own in head.items()}
        return actor | {"head": both}
    if not isinstance(task.actions, BoxActions):
        return actor
    radius = np.where(task.actions.free, task.actions.radius, 1)
    log_std = (
        np.full(len(radius), _LOG_STD_AFTER_SDE)
        if model.uses_sde
        else model.tensors["log_std"] - np.log(radius)
    )
    head = {"kernel": head["kernel"] / radius, "bias": (head["bias"] - task.actions.center) / radius}
    return actor | {"head": head, "log_std": log_std}


def _with_log_std_outputs(actor: Tree) -> Tree:
    kernel, bias = actor["head"]["kernel"], actor["head"]["bias"]
    head = {
        "kernel": np.hstack([kernel, 0 * kernel]),
        "bias": np.hstack([bias, 0 * bias + _LOG_STD_AFTER_SDE]),
    }
    return actor | {"head": head}


def _with_batch_renorm(model: _Model, params: Tree, prefix: str, order: np.ndarray) -> Tree:
    torso = dict(params)
    statistics = {}
    for index, number in enumerate(model.numbers(f"{prefix}.", "ra_mean")):
        name = f"hidden_norm_{index - 1}" if index else "input_norm"
        scale, bias, mean, variance = (
            model.tensors[f"{prefix}.{number}.{tensor}"][slice(None) if index else order]
            for tensor in ("scale", "bias", "ra_mean", "ra_var")
        )
        torso[name] = {"scale": scale, "bias": bias}
        statistics[name] = {
            "mean": mean,
            "variance": variance,
            "passes": model.tensors[f"{prefix}.{number}.steps"],
        }
    return {"torso": torso, "statistics": statistics}


def _last_seen(model: _Model, space: spaces.Space, is_ppo: bool) -> LastSeen | None:
    """`None` if the zip proves that there was no VecNormalize."""
    seen, raw = (
        as_observation(unpickled(model.data.get(name))) for name in ("_last_obs", "_last_original_obs")
    )
    if is_ppo:  # it keeps a raw observation only under one
        return None if seen and not raw else LastSeen(seen, {}, bool(raw))
    boxes = {
        key: part for key, part in parts_of(space).items() if isinstance(part, spaces.Box) and key in raw
    }

    def is_inside(observation: Mapping[str | None, np.ndarray]) -> bool:
        return all(
            ((part.low <= observation[key]) & (observation[key] <= part.high)).all()
            for key, part in boxes.items()
        )

    # A VecNormalize gives float32, and heeds no bounds.
    has_other_type = any(seen[key].dtype != raw[key].dtype for key in boxes)
    return LastSeen(seen, raw, has_other_type or (is_inside(raw) and not is_inside(seen)))


def _converting(model: _Model, layout: Layout) -> Layout:
    observations, actions = (
        space_of(unpickled(model.data[name])) for name in ("observation_space", "action_space")
    )
    is_ppo, has_cnn = layout.algorithms == ("ppo",), has_nature_cnn(model.tensors)

    def check(task: Task) -> None:
        if not isinstance(task, Solo):
            raise ConfigError(f"{model.path} holds one agent, but the env has a team")
        check_spaces(observations, actions, task, has_cnn)

    def convert(role: str, member: int, params: Tree, task: Task) -> Tree:
        assert isinstance(task, Solo)
        first = "hidden_0" if "hidden_0" in params else "head"
        order = np.arange(0) if has_cnn else input_order(observations, task)
        # A CNN's features and a critic's action keep their places.
        order = np.concatenate([order, np.arange(len(order), len(params[first]["kernel"]))])
        params = params | {first: params[first] | {"kernel": params[first]["kernel"][order]}}
        if has_cnn:
            params["image_0"] = encoder_of(model.tensors, role, observations.shape or ())
        if layout.algorithms == ("dqn",):
            params = _by_action(params, layout.settings.get("agent.quantiles", 1))
        elif role == "actor" and is_ppo:
            params = _ppo_head(model, params, task)
        elif role == "actor" and model.uses_sde:
            params = _with_log_std_outputs(params)
        if layout.settings.get("network.torso") == "batch_renorm":
            prefix = "actor.latent_pi" if role == "actor" else f"critic.qf{member}"
            params = _with_batch_renorm(model, params, prefix, order)
        return params

    if model.uses_sde:
        log.warning("The model's deterministic actions are kept, but further training explores without gSDE.")
    plain = {"network.torso": "mlp", "network.critic_torso": None, "network.unit_weights": False}
    plain |= {} if is_ppo else {"agent.critic_head": "scalar"}
    plain |= cnn_settings(model.tensors) if has_cnn else {}
    return replace(
        layout,
        settings=plain | layout.settings,
        check=check,
        convert=convert,
        last_seen=_last_seen(model, observations, is_ppo),
    )


def stable_baselines(archive: zipfile.ZipFile, path: Path) -> Layout:
    data = json.loads(archive.read("data"))
    if _policy_module(data).partition(".")[0] == "sbx":
        raise ConfigError(
            f"{path} is a model of SBX, whose weights are not torch's, so it cannot be imported"
        )
    for name in (name for key, name in _OTHER_ALGORITHMS.items() if key in data):
        raise ConfigError(f"{path} is a {name} model, which cannot be imported")
    tensors = read_tensors(archive.read("policy.pth"), f"{path}: policy.pth")
    model = _Model(path, data, tensors)
    _check_is_plain(model)
    if "exploration_fraction" in data:
        return _converting(model, _dqn(model))
    if "action_net.weight" in tensors:
        return _converting(model, _ppo(model))
    if not any(name.startswith("actor.log_std") for name in tensors):
        return _converting(model, _td3(model))
    variables = read_tensors(archive.read("pytorch_variables.pth"), f"{path}: pytorch_variables.pth")
    return _converting(model, _sac(model, variables))
