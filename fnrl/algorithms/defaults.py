"""Every default that follows from another setting is filled in here, with the reason that `check` prints."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from fnrl.algorithms.common.config import AgentSettings, MultiAgentConfig
from fnrl.algorithms.registry import FAMILIES, REGISTRY, agent_name, is_on_policy
from fnrl.errors import ConfigError
from fnrl.networks.config import STYLE_CHANNELS, NetworkConfig
from fnrl.settings.base import suggestion
from fnrl.settings.user_code import names_code

RUN_LENGTH = "the length of this run"


class Draft:
    """A config's sections, which at first hold only what was given. A later default replaces an earlier."""

    def __init__(self, sections: Mapping[str, Mapping[str, Any]]) -> None:
        self.sections = {name: dict(values) for name, values in sections.items()}
        self.given = {f"{name}.{key}" for name, values in sections.items() for key in values}
        self.reasons: dict[str, str] = {}

    def __getitem__(self, key: str) -> Any:
        section, _, name = key.partition(".")
        return self.sections.get(section, {}).get(name)

    def default(self, key: str, value: object, reason: str) -> None:
        section, _, name = key.partition(".")
        if key not in self.given:
            self.sections[section][name] = value
            self.reasons[key] = reason


def parse_settings(
    agent: Mapping[str, Any], network: Mapping[str, Any]
) -> tuple[AgentSettings, NetworkConfig]:
    """For an agent that is no part of a run."""
    return resolve_agent(Draft({"agent": agent, "network": network}))


def _agent_name(draft: Draft) -> str:
    name = agent_name(draft["agent.name"] or ("custom" if draft["agent.factory"] else ""))
    if names_code(name):
        return name
    if name not in REGISTRY:
        problem = f"is `{name}`" if name else "is missing"
        names = ", ".join(known for known in REGISTRY if not names_code(known))
        raise ConfigError(
            f"`agent.name` should be one of {names}, but {problem}.{suggestion(name, REGISTRY)}"
        )
    hint = ". Use `agent.kwargs`, or build on a baseline with `agent.wrapper`" * (name == "custom")
    for key in draft.sections["agent"]:
        users = [other for other, family in FAMILIES.items() if key in family.config.model_fields]
        if users and key not in REGISTRY[name].config.model_fields:
            raise ConfigError(f"`agent.{key}` does not apply to {name}, only to {', '.join(users)}{hint}")
    for key in draft.sections["network"] if name == "custom" else ():
        raise ConfigError(f"`network.{key}` does not apply to a custom agent{hint}")
    return name


def resolve_agent(draft: Draft) -> tuple[AgentSettings, NetworkConfig]:
    name = draft.sections["agent"]["name"] = _agent_name(draft)
    entry = REGISTRY[name]
    for section, defaults in (("agent", entry.agent), ("network", entry.network)):
        for key, value in defaults.items():
            # `hidden` sizes the critics of a named method too, as it does SAC's.
            if key != "critic_hidden" or "network.hidden" not in draft.given:
                draft.default(f"{section}.{key}", value, f"the default of {name}")
    if entry.anneals and "train" in draft.sections:
        draft.default("agent.lr_schedule", "linear", f"the default of a run of {name}")
    is_scheduled = entry.build and str(draft["agent.lr_schedule"] or "constant").strip().lower() != "constant"
    if is_scheduled and "train" in draft.sections and draft["agent.lr_schedule_updates"] is None:
        draft.given.discard("agent.lr_schedule_updates")
        draft.default("agent.lr_schedule_updates", 1, RUN_LENGTH)  # until the rest of the config is known

    if draft["env.suite"] == "atari" and entry.build:
        draft.default("network.conv_style", "nature", "the env is an Atari game")
    if channels := STYLE_CHANNELS.get(style := str(draft["network.conv_style"]).strip().lower()):
        draft.default("network.conv_channels", channels, f"the default of the style {style}")
    network = NetworkConfig.parse(draft.sections["network"], "network.")
    config = entry.config.parse(draft.sections["agent"], "agent.")
    for key, (value, reason) in config.conditional_defaults(draft.given, network).items():
        draft.default(f"agent.{key}", value, reason)
    if str(draft["replay.priority"]).strip().lower() == "lap" and dict(config).get("critic_head") == "scalar":
        draft.default("agent.huber_loss", True, "LAP's priorities are unbiased with this loss")
    if "shards" in dict(config) and not names_code(name) and draft["train.data_parallel"] not in (None, 1):
        shards = draft["train.data_parallel"]
        draft.default("agent.shards", shards, "`train.data_parallel` keeps each shard on its own device")
    config = entry.config.parse(draft.sections["agent"], "agent.")

    config.check_network(network)
    if entry.each_agent:
        cast(MultiAgentConfig, config).check_multi_agent(network)
    return config, network


def resolve_run(
    draft: Draft, agent: AgentSettings, network: NetworkConfig, count_envs: Callable[[Mapping[str, Any]], int]
) -> None:
    """The sections other than the agent's and the network's. `count_envs` reads the `env` section."""
    entry = REGISTRY[agent.name]
    if entry.each_agent:
        draft.default("env.suite", "pettingzoo", f"{agent.name} is a multi-agent method")
    suite = str(draft["env.suite"]).strip().lower()
    if entry.each_agent and suite == "gymnasium":
        draft.default("env.team", True, f"{agent.name} is a multi-agent method")
    if suite == "atari":
        draft.default("env.frame_stack", 4, "an Atari agent sees four frames")
        if isinstance(kwargs := draft["env.kwargs"] or {}, Mapping):  # so that the run records its protocol
            draft.sections["env"]["kwargs"] = {"protocol": "sticky", **kwargs}
    if agent.is_custom:
        draft.default("env.action_masks", False, "a custom agent gets the env's own spaces")
    if draft["replay.data"] and (
        draft["env.suite"] == "dataset" or not (draft["env.id"] or draft["env.factory"])
    ):
        draft.sections["env"] |= {"suite": "dataset", "id": draft["replay.data"]}
        draft.default("train.steps", 0, "there is data, but no env")
        if not draft["eval.env"]:
            draft.default("eval.episodes", 0, "there is no env to evaluate on")
    for key, value in entry.loop(count_envs(draft.sections["env"])).items():
        draft.default(key, value, f"the default of {agent.name}")
    if network.recurrent and not is_on_policy(agent):
        draft.default("replay.batch_size", 32, "with `network.memory` it counts sequences")
    if draft["train.init_from"] and not is_on_policy(agent):
        draft.default("train.warmup_actions", "policy", "`train.init_from` brings a trained policy")
