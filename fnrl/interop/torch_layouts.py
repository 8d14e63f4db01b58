"""The torch files that fnrl recognises. Each comes down to tensors and layer maps."""

import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.errors import ConfigError
from fnrl.interop.sb3_models import stable_baselines
from fnrl.interop.torch_files import read_tensors
from fnrl.interop.torch_layers import LayerMap, Layout, mlp_map

_TEAM_FILE = re.compile(r"agent_(\d+)_(actor|target_actor|critic|target_critic)")


def _mlp(prefix: str, *names: Any) -> dict[str, Any]:
    *hidden, head = names
    heads = head if isinstance(head, tuple) else (head,)
    return mlp_map(*(f"{prefix}.{name}" for name in hidden), tuple(f"{prefix}.{name}" for name in heads))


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


def _sac_pair_of_files(actor: dict[str, np.ndarray], path: Path) -> Layout:
    """That system's older form: `sac_actor_<env>_`, and maybe `sac_critic_<env>_` beside it."""
    tensors = {f"policy_state_dict.{name}": array for name, array in actor.items()}
    beside = path.with_name(path.name.replace("actor", "critic"))
    has_critic = beside != path and beside.is_file()
    if has_critic:
        critic = read_tensors(beside.read_bytes(), str(beside))
        tensors |= {f"critic_state_dict.{name}": array for name, array in critic.items()}
    layout = _sac_checkpoint(tensors)
    layout.agents = [{role: layout.agents[0][role] for role in ("actor", "critic")[: 1 + has_critic]}]
    return layout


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
                if {"policy.pth", "_stable_baselines3_version"} & set(archive.namelist()):
                    return stable_baselines(archive, path)
                if {"parameters", "parameter_list"} <= set(archive.namelist()):
                    raise ConfigError(
                        f"{path} is from the TensorFlow Stable-Baselines. Only Stable-Baselines3's "
                        "models, which hold a policy.pth, can be imported."
                    )
        tensors = read_tensors(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError, pickle.UnpicklingError, EOFError) as error:
        raise ConfigError(f"{path} is not a whole Stable-Baselines3 model: {error}") from None
    if layers is not None:
        return _from_map(tensors, layers)
    if any(name.startswith("policy_state_dict.") for name in tensors):
        return _sac_checkpoint(tensors)
    if {"linear1.weight", "linear2.weight", "mean_linear.weight", "log_std_linear.weight"} <= tensors.keys():
        return _sac_pair_of_files(tensors, path)
    if any(name.startswith("actor.rnn.") for name in tensors):
        return _rnn_ddpg(tensors)
    found = sorted({name.rpartition(".")[0] for name in tensors})
    raise ConfigError(
        f"{path} has no layout that fnrl knows, so it needs `--layers`. Its layers: {', '.join(found[:40])}"
    )
