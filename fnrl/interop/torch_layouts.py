"""The torch files that fnrl recognises. Each comes down to tensors and layer maps."""

import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.errors import ConfigError
from fnrl.interop.torch_files import read_tensors
from fnrl.interop.torch_layers import LayerMap

_TEAM_FILE = re.compile(r"agent_(\d+)_(actor|target_actor|critic|target_critic)")


@dataclass
class Layout:
    """`agents` holds, for each agent, the layer maps of its networks. Only critics have several."""

    name: str
    tensors: dict[str, np.ndarray]
    agents: list[dict[str, list[LayerMap]]]
    algorithms: tuple[str, ...] = ()  # that it fits; empty for any
    settings: dict[str, Any] = field(default_factory=dict)
    critic_sees_env_units: bool = False
    actor_is_unscaled: bool = False


def _mlp(prefix: str, *names: Any) -> dict[str, Any]:
    *hidden, head = names
    layers = {f"hidden_{index}": f"{prefix}.{name}" for index, name in enumerate(hidden)}
    return layers | {"head": [f"{prefix}.{name}" for name in (head if isinstance(head, tuple) else (head,))]}


def _numbered(tensors: Mapping[str, Any], pattern: str) -> list[int]:
    return sorted({int(found[1]) for name in tensors if (found := re.match(pattern, name))})


def _stable_baselines(archive: zipfile.ZipFile, path: Path) -> Layout:
    tensors = read_tensors(archive.read("policy.pth"), f"{path}: policy.pth")
    data = json.loads(archive.read("data"))  # its pickled entries stay text
    options = data.get("policy_kwargs", {})
    activation = re.sub(r".*\.(\w+)'>", r"\1", options.get("activation_fn", "ReLU")).lower()
    if data.get("use_sde") or any("features_extractor" in name for name in tensors):
        raise ConfigError(f"{path} uses gSDE or a learnt features extractor, which cannot be imported")
    if not (critics := _numbered(tensors, r"critic\.qf(\d+)\.")):
        raise ConfigError(f"{path} is not a DDPG, TD3 or SAC model")

    def sequential(prefix: str) -> list[int]:
        numbers = _numbered(tensors, rf"{re.escape(prefix)}\.(\d+)\.")
        return list(range(0, max(numbers, default=-1) + 1, 2))  # a gap is then named as a missing layer

    networks: dict[str, list[LayerMap]] = {
        role: [_mlp(f"{prefix}.qf{k}", *sequential(f"{prefix}.qf{k}") or [0]) for k in critics]
        for role, prefix in (("critic", "critic"), ("target_critic", "critic_target"))
    }
    settings: dict[str, Any] = {"network.activation": activation}
    if "actor.log_std.weight" not in tensors:
        for role, prefix in (("actor", "actor.mu"), ("target_actor", "actor_target.mu")):
            networks[role] = [_mlp(prefix, *sequential(prefix) or [0])]
        return Layout("Stable-Baselines3 DDPG or TD3", tensors, [networks], ("ddpg", "td3"), settings)
    networks["actor"] = [
        _mlp("actor", *(f"latent_pi.{i}" for i in sequential("actor.latent_pi")), ("mu", "log_std"))
    ]
    variables = read_tensors(archive.read("pytorch_variables.pth"), f"{path}: pytorch_variables.pth")
    tuned = "log_ent_coef" in variables
    alpha = np.exp(variables["log_ent_coef"]) if tuned else variables["ent_coef_tensor"]
    settings |= {"agent.alpha": alpha.item(), "agent.tune_alpha": tuned}
    return Layout("Stable-Baselines3 SAC", tensors, [networks], ("sac",), settings)


def _sac_checkpoint(tensors: dict[str, np.ndarray]) -> Layout:
    deterministic = "policy_state_dict.mean.weight" in tensors
    head = "mean" if deterministic else ("mean_linear", "log_std_linear")
    networks: dict[str, list[LayerMap]] = {"actor": [_mlp("policy_state_dict", "linear1", "linear2", head)]}
    for role, prefix in (("critic", "critic_state_dict"), ("target_critic", "critic_target_state_dict")):
        networks[role] = [_mlp(prefix, *(f"linear{first + i}" for i in range(3))) for first in (1, 4)]
    settings = {"network.activation": "relu", "agent.deterministic": deterministic}
    return Layout(
        "pytorch-soft-actor-critic", tensors, [networks], ("sac",), settings, critic_sees_env_units=True
    )


def _rnn_ddpg(tensors: dict[str, np.ndarray]) -> Layout:
    names = {
        "encoder_0": "linear1",
        "encoder_norm_0": "ln1",
        "encoder_1": "linear2",
        "encoder_norm_1": "ln2",
        "cell": "rnn",
    }
    prefixes = {
        "actor": "actor",
        "target_actor": "actor_target",
        "critic": "critic",
        "target_critic": "critic_target",
    }
    networks: dict[str, list[LayerMap]] = {
        role: [
            {
                ours: f"{prefix}.{theirs}"
                for ours, theirs in (names | {"head": "mu" if "actor" in role else "V"}).items()
            }
        ]
        for role, prefix in prefixes.items()
    }
    switched_off = ("encoder_activation", "bypass", "previous_action", "previous_reward")
    settings = {"network.activation": "relu", **{f"network.{key}": False for key in switched_off}}
    return Layout(
        "ddpg-pytorch with an RNN cell", tensors, [networks], ("ddpg",), settings, actor_is_unscaled=True
    )


def _maddpg_files(folder: Path) -> Layout:
    numbers = [int(found[1]) for path in folder.iterdir() if (found := _TEAM_FILE.fullmatch(path.name))]
    if not numbers:
        raise ConfigError(f"{folder} holds no files named like agent_0_actor")
    tensors: dict[str, np.ndarray] = {}
    agents = []
    for index in range(max(numbers) + 1):
        networks: dict[str, list[LayerMap]] = {}
        for role in ("actor", "target_actor", "critic", "target_critic"):
            path = folder / f"agent_{index}_{role}"
            tensors |= {
                f"{path.name}.{name}": array
                for name, array in read_tensors(path.read_bytes(), str(path)).items()
            }
            networks[role] = [_mlp(path.name, "fc1", "fc2", "pi" if "actor" in role else "q")]
        agents.append(networks)
    settings = {"network.activation": "relu", "agent.action_output": "softmax", "agent.critic_input": "all"}
    settings |= {"agent.share_parameters": False}  # type: ignore[dict-item]
    return Layout("MADDPG files", tensors, agents, ("maddpg",), settings, critic_sees_env_units=True)


def _from_map(tensors: dict[str, np.ndarray], layers: Mapping[str, Any]) -> Layout:
    known = ("actor", "critic", "target_actor", "target_critic", "critic_actions")
    if not isinstance(layers, Mapping) or "actor" not in layers or layers.keys() - set(known):
        raise ConfigError(f"a layer map needs `actor`, and may have {', '.join(known[1:])}")
    units = layers.get("critic_actions", "env")
    networks = {
        role: own if isinstance(own, list) else [own] for role, own in layers.items() if role in known[:4]
    }
    if units not in ("env", "normalized") or not all(
        isinstance(m, Mapping) for own in networks.values() for m in own
    ):
        raise ConfigError(
            "in a layer map each network is a section of names, and `critic_actions` is env or normalized"
        )
    return Layout("your layer map", tensors, [networks], critic_sees_env_units=units == "env")


def read_layout(path: Path, layers: Mapping[str, Any] | None) -> Layout:
    try:
        if layers is None and (path.is_dir() or _TEAM_FILE.fullmatch(path.name)):
            return _maddpg_files(path if path.is_dir() else path.parent)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if "policy.pth" in archive.namelist() and layers is not None:
                    return _from_map(read_tensors(archive.read("policy.pth"), str(path)), layers)
                if "policy.pth" in archive.namelist():
                    return _stable_baselines(archive, path)
        tensors = read_tensors(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise ConfigError(f"{path} is not a whole Stable-Baselines3 model: {error}") from None
    if layers is not None:
        return _from_map(tensors, layers)
    if any(name.startswith("policy_state_dict.") for name in tensors):
        return _sac_checkpoint(tensors)
    if any(name.startswith("actor.rnn.") for name in tensors):
        return _rnn_ddpg(tensors)
    found = sorted({name.rpartition(".")[0] for name in tensors})
    raise ConfigError(
        f"{path} has no layout that fnrl knows, so it needs `--layers`. Its layers: {', '.join(found[:40])}"
    )
