"""config.yaml, and what `fnrl check` prints."""

from collections.abc import Mapping
from typing import Any

from fnrl.storage.migrations import Chain, Stored

# Keys whose default has changed since version 1. Such a run keeps its own values when it resumes.
DEFAULTS_CHANGED_SINCE_1 = (
    *("env.trial", "env.action_masks", "agent.return_bound", "agent.alpha", "train.warmup_actions"),
    *("agent.minibatch_size", "agent.entropy_weight", "agent.value_clip", "agent.max_grad_norm"),
    *("agent.shards", "network.grid_images", "network.shared_encoder"),
)


def _section(config: Mapping[str, Any], name: str) -> Stored:
    return dict(config[name]) if isinstance(config.get(name), Mapping) else {}


def agent_to_2(agent: Mapping[str, Any]) -> Stored:
    """In version 1, `return_bound` did nothing without `normalize_rewards`. An example has moved."""
    if agent.get("factory") == "examples.curiosity:curious_sac":
        return {**agent, "factory": "examples.nested_state:curious_sac"}
    is_idle = agent.get("critic_head") == "categorical" and agent.get("normalize_rewards") is False
    return {**agent, "return_bound": None} if is_idle else dict(agent)


def network_to_2(network: Mapping[str, Any]) -> Stored:
    """In version 1, only uint8 arrays were images, and PPO shared no encoder."""
    return {"grid_images": False, "shared_encoder": False, **network} if network else {}


def _to_2(config: Stored) -> Stored:
    agent, evaluation = _section(config, "agent"), _section(config, "eval")
    changed: Stored = {}
    if evaluation.get("max_steps") == 10_000:  # the default, which now yields to the env's own limit
        changed["eval"] = evaluation | {"max_steps": None}
    if agent:
        changed["agent"] = agent_to_2(agent)
    if {"extra", "gamma", "actor_lr", "critic_lr"} <= agent.keys() or {"extra", "kwargs"} <= agent.keys():
        # It spells out every key, and does not say which of them the user set.
        changed["defaults"] = {"of": agent.get("name"), "given": []}
        if _section(config, "network"):
            changed["network"] = network_to_2(config["network"])
        if "epochs" in agent:  # PPO drew its minibatches from all shards alike
            changed["agent"]["shards"] = 1
    return config | changed


CHAIN: Chain = (_to_2,)


def as_version_1_trained(config: Mapping[str, Any], spaces: Mapping[str, Any] | None) -> Stored:
    """What a run from before the trial has to keep, in order to go on. `spaces` are its policy's."""
    has_choices = any(kind in str(_action_spaces(spaces)) for kind in ("Discrete", "MultiBinary"))
    lacks_masks = spaces is not None and has_choices and not spaces.get("action_masks")
    predates_masks = "action_masks" not in _section(config, "env")
    return {"env.trial": False} | ({"env.action_masks": False} if lacks_masks or predates_masks else {})


def _action_spaces(spaces: Mapping[str, Any] | None) -> list[object]:
    return [own["action"] for own in spaces.get("agents", [spaces])] if spaces else []
