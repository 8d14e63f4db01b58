"""A Stable-Baselines3 model's hyperparameters, under fnrl's keys."""

import base64
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from fnrl.interop.pickles import Stub, as_array, read_pickle

log = logging.getLogger("fnrl")

_OFF_POLICY = {
    "gamma": "agent.gamma",
    "n_steps": "agent.n_step",
    "buffer_size": "replay.capacity",
    "batch_size": "replay.batch_size",
    "learning_starts": "train.warmup",
    "tau": "agent.tau",
    "policy_delay": "agent.policy_delay",
    "target_policy_noise": "agent.target_noise",
    "target_noise_clip": "agent.target_noise_clip",
    "target_update_interval": "agent.target_every",
    "target_entropy": "agent.target_entropy",
    "top_quantiles_to_drop_per_net": "agent.dropped_quantiles",
}
_ON_POLICY = {
    "gamma": "agent.gamma",
    "n_steps": "agent.rollout_length",
    "n_envs": "env.count",
    "batch_size": "agent.minibatch_size",
    "n_epochs": "agent.epochs",
    "gae_lambda": "agent.gae_lambda",
    "ent_coef": "agent.entropy_weight",
    "max_grad_norm": "agent.max_grad_norm",
    "normalize_advantage": "agent.normalize_advantages",
    "target_kl": "agent.target_kl",
    "clip_range": "agent.clip_range",
    "clip_range_vf": "agent.value_clip",
}


def unpickled(entry: Any) -> Any:
    """An entry of the zip's `data`, which holds as a pickle whatever JSON cannot."""
    is_pickled = isinstance(entry, Mapping) and ":serialized:" in entry
    return read_pickle(base64.b64decode(entry[":serialized:"])) if is_pickled else entry


def _number(entry: Any) -> float | bool | None:
    """`None` for a schedule that is not constant."""
    value = unpickled(entry)
    while isinstance(value, Stub) and value.kind in ("FloatSchedule", "ConstantSchedule"):
        value = value.state.get("value_schedule", value.state.get("val"))
    if isinstance(value, Stub) and value.kind == "scalar":
        return as_array(value).item()
    return value if isinstance(value, int | float) else None


def _update_timing(data: Mapping[str, Any]) -> dict[str, Any]:
    frequency = unpickled(data.get("train_freq"))
    steps = data.get("gradient_steps", 0)
    if steps == -1:  # as many as the env steps that were taken
        return {"train.updates_per_step": 1}
    if not isinstance(frequency, Stub) or frequency.arguments[1].arguments != ("step",) or steps < 1:
        return {}
    every = frequency.arguments[0] * data.get("n_envs", 1)
    return {"train.update_every": every, "train.updates_per_step": steps / every}


def _exploration(entry: Any) -> dict[str, Any]:
    noise = unpickled(entry)
    if isinstance(noise, Stub) and noise.kind == "NormalActionNoise":
        return {"agent.noise_scale": float(np.mean(as_array(noise.state["_sigma"])))}
    if noise is not None:
        log.warning("The model's action noise is not imported. Set `agent.noise` and `agent.noise_scale`.")
    return {}


def _optimizer(options: Mapping[str, Any]) -> dict[str, Any]:
    """From `policy_kwargs`, in which a class is its text."""
    kind = str(options.get("optimizer_class", "Adam")).strip("<>'").rpartition(".")[2]
    given = options.get("optimizer_kwargs") or {}
    given = dict(given) if isinstance(given, Mapping) else {"optimizer_kwargs": given}
    decay = given.pop("weight_decay", 0.01 if kind == "AdamW" else 0)
    found: dict[str, Any] = {}
    if decay:
        found["agent.actor_weight_decay"] = found["agent.critic_weight_decay"] = decay
        found["agent.weight_decay_mode"] = "decoupled" if kind == "AdamW" else "coupled"
    if kind not in ("Adam", "AdamW"):
        log.warning("The model learnt with %s, and further training uses Adam. See `agent.optimizer`.", kind)
        return found
    found |= {"agent.adam_epsilon": given.pop("eps")} if "eps" in given else {}
    found |= zip(("agent.adam_beta1", "agent.adam_beta2"), given.pop("betas", ()), strict=False)
    if given:
        log.warning("Further training uses Adam without the model's %s.", ", ".join(given))
    return found


def _replay(data: Mapping[str, Any]) -> dict[str, Any]:
    module = str((data.get("replay_buffer_class") or {}).get("__module__", "stable_baselines3"))
    if not module.startswith("stable_baselines3"):
        log.warning("Further training uses fnrl's replay buffer, and not the model's own from `%s`.", module)
    if not module.startswith("stable_baselines3.her"):
        return {}
    given = data.get("replay_buffer_kwargs") or {}
    goals = given.get("n_sampled_goal", 4)
    strategy = str(given.get("goal_selection_strategy", "future")).rpartition(".")[2].lower()
    return {"replay.hindsight": strategy, "replay.hindsight_fraction": goals / (goals + 1)}


def _of_dqn(data: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Its target's period counts env steps, and fnrl's updates. Epsilon goes on from where it was.

    Its target never moves within a burst of updates.
    """
    steps = max(shared["agent.target_every"], shared.get("train.update_every", 1))
    period = steps * shared.get("train.updates_per_step", 1)
    final = data["exploration_final_eps"]
    return {key: value for key, value in shared.items() if not key.startswith("agent.actor_")} | {
        "agent.target_every": max(round(period), 1),
        "agent.max_grad_norm": data.get("max_grad_norm"),
        "agent.epsilon_start": max(_number(data.get("exploration_rate")) or 0, final),
        "agent.epsilon_final": final,
        "agent.double": False,
    }


def hyperparameters(data: Mapping[str, Any], family: str) -> dict[str, Any]:
    """Those that fnrl's `family` of agents has too."""
    rates = ("actor_lr", "critic_lr", "alpha_lr") if family == "sac" else ("actor_lr", "critic_lr")
    names = [*(_ON_POLICY if family == "ppo" else _OFF_POLICY).items()]
    names += [("learning_rate", f"agent.{rate}") for rate in rates]
    given = {name: _number(data[name]) for name, _ in names if data.get(name) is not None}
    if schedules := [f"`{name}`" for name, value in given.items() if value is None]:
        log.warning(
            "The model's schedule for %s is code, so the config's own values apply. See `agent.actor_lr`, "
            "`agent.critic_lr` and `agent.lr_schedule`.",
            " and ".join(schedules),
        )
    found: dict[str, Any] = {key: given[name] for name, key in names if given.get(name) is not None}
    found |= _optimizer(data.get("policy_kwargs", {}))
    if family == "ppo" and "n_epochs" not in data:  # A2C, whose update is PPO's first gradient step
        found |= {"agent.epochs": 1, "agent.minibatch_size": None}
    if family != "ppo":
        found |= _update_timing(data) | _replay(data)
        found["train.warmup_actions"] = "policy"  # a trained model has no use for random ones
    if family == "dqn":
        return _of_dqn(data, found)
    return found | _exploration(data.get("action_noise")) if family == "td3" else found
