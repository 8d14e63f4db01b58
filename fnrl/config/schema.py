"""A run's whole config."""

from collections.abc import Mapping
from typing import Any

from pydantic import PrivateAttr, SerializeAsAny

from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.defaults import RUN_LENGTH, Draft, resolve_agent, resolve_run
from fnrl.algorithms.registry import REGISTRY, agent_name, is_on_policy
from fnrl.envs.config import EnvConfig
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.replay.config import ReplayConfig
from fnrl.settings.base import (
    Count,
    Natural,
    Settings,
    key_suggestion,
    refuse_env_instance,
    setting,
    suggestion,
)
from fnrl.settings.foreign import FOREIGN_KEYS
from fnrl.settings.secrets import hidden_setting
from fnrl.settings.user_code import names_code
from fnrl.storage.migrations import newest_version
from fnrl.storage.migrations.config import CHAIN
from fnrl.training.config import EvalConfig, LogConfig, TrainConfig

SECTIONS: dict[str, type[Settings]] = {
    "env": EnvConfig,
    "agent": AgentSettings,
    "network": NetworkConfig,
    "replay": ReplayConfig,
    "train": TrainConfig,
    "eval": EvalConfig,
    "log": LogConfig,
}
CHEAP_ENVS_AT_ONCE = 10
_OFF_POLICY_ONLY = (
    *(f"replay.{name}" for name in ReplayConfig.model_fields),
    *("train.warmup", "train.updates_per_step", "train.update_every"),
    *("train.warmup_actions", "train.offline_updates"),
)
# These never change what a run learns, so they may differ when it resumes.
_INCIDENTAL = (
    "eval.",
    "log.",
    "train.callbacks",
    "train.checkpoint_every",
    "train.checkpoint_minutes",
    "train.keep_checkpoints",
    "train.deterministic_kernels",
    "replay.save",
    "env.workers",
)


class Config(Settings):
    env: EnvConfig
    agent: SerializeAsAny[AgentSettings]
    network: NetworkConfig
    replay: ReplayConfig
    train: TrainConfig
    eval: EvalConfig
    log: LogConfig
    seed: Natural = setting(0, "The first run's seed.")
    seeds: Count = setting(1, "How many seeds to train together: `seed`, `seed + 1`, and so on.")
    _source: Mapping[str, Any] = PrivateAttr()  # the sections that it was parsed from
    _given: frozenset[str] = PrivateAttr()
    _reasons: Mapping[str, str] = PrivateAttr()

    def __eq__(self, other: object) -> bool:
        """By its values, however they were given."""
        return isinstance(other, Config) and dict(self) == dict(other)

    @property
    def given(self) -> frozenset[str]:
        """The dotted keys that the user set. The others have a default, or a value that fnrl has found."""
        return self._given

    @property
    def reasons(self) -> Mapping[str, str]:
        """By dotted key, why it has a default that follows from other settings."""
        return self._reasons

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        """With other values of these dotted keys, which do not count as given. Defaults follow them."""
        source = {name: dict(own) if isinstance(own, Mapping) else own for name, own in self._source.items()}
        for key, value in values.items():
            section, _, name = key.partition(".")
            source[section] = {**(source.get(section) or {}), name: value} if name else value
        config = parse_config(source)
        config._given = self._given
        return config

    @property
    def run_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def on_policy(self) -> bool:
        return is_on_policy(self.agent)

    @property
    def needs_env_state(self) -> bool:
        return "state" in map(dict(self.agent).get, ("critic_input", "mixer_input"))

    @property
    def eval_env(self) -> EnvConfig:
        """`env`, with the changes of `eval.env`."""
        return self._changed_env(self.eval.env, "eval.env.") if self.eval.env else self.env

    @property
    def named_eval_envs(self) -> dict[str, EnvConfig]:
        return {
            name: self._changed_env(changes, f"eval.envs.{name}.") for name, changes in self.eval.envs.items()
        }

    def _changed_env(self, given: Mapping[str, Any], prefix: str) -> EnvConfig:
        changes = dict(given)
        for key in changes.keys() & {"count", "workers"}:
            raise ConfigError(f"`{prefix}{key}` does not apply: evaluation plays on one copy of it")
        if isinstance(kwargs := changes.get("kwargs"), Mapping):
            changes["kwargs"] = {**self.env.kwargs, **kwargs}
        for key, other in (("id", "factory"), ("factory", "id")):
            if changes.get(key):
                changes.setdefault(other, None)
                if changes[key] != getattr(self.env, key):
                    changes.setdefault("seed_argument", False)  # the trial found it for training's env
                if self.env.suite == "dataset":
                    changes.setdefault("suite", "gymnasium")
        return EnvConfig.parse({**dict(self.env), "workers": 0, **changes}, prefix)

    def evaluation_copies(self, folders: int = 1) -> int:
        """How many episodes of a host env are played at once.

        An env of the user's may be large or scarce, so of that there are no more than this process trains on.
        """
        if self.env.workers or self.eval.env or self.eval.on_training_env:
            return 1
        return max(self.env.count * folders, CHEAP_ENVS_AT_ONCE if self.env.is_gymnasiums_own else 1)

    @property
    def evaluates_on_training_env(self) -> bool:
        """A JAX env holds nothing between episodes, so there every copy is as good as the training one."""
        return self.eval.on_training_env and self.env.on_host and self.eval.episodes > 0

    def flat(self) -> dict[str, Any]:
        """Every key that applies, by its dotted name."""
        plain = self.plain()
        plain["env"] |= self.env.verbatim()
        plain["eval"]["env"] = _as_stored(self.eval.env, self.eval_env)
        plain["eval"]["envs"] = {
            name: _as_stored(self.eval.envs[name], env) for name, env in self.named_eval_envs.items()
        }
        plain["agent"] |= self.agent.verbatim()
        if self.agent.name == "custom":
            plain["network"] = {}
        keys = {
            f"{section}.{key}": value for section in SECTIONS for key, value in plain.pop(section).items()
        }
        left_out = _OFF_POLICY_ONLY if self.on_policy else ()
        return {key: value for key, value in (keys | plain).items() if key not in left_out}

    def shareable(self) -> dict[str, Any]:
        """`flat`, with a digest in place of each keyword argument that may be a secret."""
        return {key: hidden_setting(key, value) for key, value in self.flat().items()}

    def stored(self) -> dict[str, Any]:
        nested: dict[str, Any] = {"format_version": newest_version(CHAIN)}
        for key, value in self.flat().items():
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        given = sorted(self.given & self.flat().keys())
        return nested | {"defaults": {"of": self.agent.name, "given": given}}

    def essential(self) -> dict[str, Any]:
        return essential(self.flat())


def _as_stored(given: Mapping[str, Any], env: EnvConfig) -> dict[str, Any]:
    """The keys of an evaluation env that were given, with each callable by its name."""
    whole = env.plain() | env.verbatim()
    stored = {key: whole[key] for key in given}
    if isinstance(kwargs := given.get("kwargs"), Mapping):
        stored["kwargs"] = {key: whole["kwargs"][key] for key in kwargs}
    return stored


def essential(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that decide what is learnt."""
    return {key: value for key, value in flat.items() if not key.startswith(_INCIDENTAL)}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Between two flat configs. NaN counts as equal to itself."""
    pairs = {key: (first.get(key), second.get(key)) for key in {**first, **second}}
    return {
        key: (one, other) for key, (one, other) in pairs.items() if one != other and repr(one) != repr(other)
    }


def _keys_of(section: str) -> set[str]:
    kinds = [entry.config for entry in REGISTRY.values()] if section == "agent" else [SECTIONS[section]]
    return {name for kind in kinds for name in kind.model_fields}


def _home_of(name: str) -> str:
    """A hint for a key that is in the wrong section, or that is another library's."""
    homes = [f"{section}.{name}" for section in SECTIONS if name in _keys_of(section)]
    homes += [name] * (name in ("seed", "seeds"))
    if name in FOREIGN_KEYS or not homes:
        return key_suggestion(name, [])
    return f" Did you mean {' or '.join(f'`{home}`' for home in homes)}?"


def _following_the_run(config: Config) -> Config:
    """Gives the rates' schedule the length of this run."""
    train = config.train
    if config.on_policy:
        updates = -(-train.steps // config.env.count) // dict(config.agent)["rollout_length"]
    else:
        updates = train.offline_updates + round(max(train.steps - train.warmup, 0) * train.updates_per_step)
    agent = config.agent.model_copy(update={"lr_schedule_updates": max(updates, 1)})
    return config.model_copy(update={"agent": agent})


def dotted_keys(data: Mapping[str, Any]) -> set[str]:
    inner = {f"{section}.{name}" for section, own in data.items() if isinstance(own, Mapping) for name in own}
    return inner | (data.keys() & {"seed", "seeds"})


def keys_of_other_agents(data: Mapping[str, Any]) -> list[str]:
    """The dotted keys in `data` that some agent has, but not the one that it names."""
    agent = data.get("agent")
    name = agent_name(agent.get("name")) if isinstance(agent, Mapping) else ""
    if name not in REGISTRY:
        return []
    entry = REGISTRY[name]
    foreign = [f"agent.{key}" for key in _keys_of("agent") - entry.config.model_fields.keys()]
    if entry.reads == "rollouts":
        foreign += [*_OFF_POLICY_ONLY, "agent.other_actions"]  # a team of PPO has that key, but no use for it
    if name == "custom":
        foreign += [f"network.{key}" for key in _keys_of("network")]
    return sorted(dotted_keys(data) & set(foreign))


def parse_config(data: Mapping[str, Any]) -> Config:
    """From sections that hold only what was set. sources.py reads every other form."""
    top = dict(data)
    sections = {name: top.pop(name, None) for name in SECTIONS}
    for key in top.keys() - Config.model_fields.keys():
        hint = _home_of(key) or suggestion(key, Config.model_fields)
        if "methods" in top:
            hint = " This looks like a file for `fnrl benchmark`, which checks every cell before it trains."
        hint = hint or " Most keys have a section, as in `agent.actor_lr`; `fnrl check` lists them all."
        raise ConfigError(f"`{key}` is not a setting.{hint}")
    for name, section in sections.items():
        if not isinstance(section, Mapping | None):
            refuse_env_instance(section)
            example = {"env": f", such as `env.id: {section}`", "agent": f", such as `agent.name: {section}`"}
            raise ConfigError(f"`{name}` should be a section of keys{example.get(name, '')}")
        sections[name] = dict(section or {})
        for key in sections[name].keys() - _keys_of(name):
            if (hint := _home_of(key)) and not (name == "agent" and names_code(sections[name].get("name"))):
                raise ConfigError(f"`{name}.{key}` is not a setting.{hint}")
    for key in ("id", "factory"):
        refuse_env_instance(sections["env"].get(key))
    draft = Draft(sections)
    agent, network = resolve_agent(draft)
    resolve_run(draft, agent, network, lambda env: EnvConfig.parse(env, "env.").count)
    for key in _OFF_POLICY_ONLY if is_on_policy(agent) else ():
        if key in draft.given:
            raise ConfigError(
                f"`{key}` does not apply to {agent.name}, which learns from each rollout and keeps none"
            )

    parsed: dict[str, Settings] = {"agent": agent, "network": network}
    parsed |= {
        name: kind.parse(draft.sections[name], f"{name}.")
        for name, kind in SECTIONS.items()
        if name not in parsed
    }
    config = Config.parse(parsed | top)
    _check_evaluation(config)
    if config.train.offline_updates and not config.replay.data:
        raise ConfigError(
            f"{agent.name} is to make {config.train.offline_updates:,} `train.offline_updates`, which "
            "needs a dataset in `replay.data`"
        )
    if config.env.suite == "dataset" and (
        config.train.steps or (config.eval.episodes and not config.eval.env)
    ):
        raise ConfigError(
            "the config needs `env.id` or `env.factory`. To learn from `replay.data` alone, set "
            "`train.steps=0` and `eval.episodes=0`."
        )
    config._source = data
    config._given = frozenset(dotted_keys(data))
    config._reasons = draft.reasons
    return _following_the_run(config) if RUN_LENGTH in draft.reasons.values() else config


def _check_evaluation(config: Config) -> None:
    for env in (config.env, config.eval_env, *config.named_eval_envs.values()):  # which validates their keys
        if env.action_repeat > 1 and (config.env.keep_info or config.log.info_sums):
            raise ConfigError(
                "`env.keep_info` and `log.info_sums` do not combine with `env.action_repeat`, which would "
                "drop the info of the repeated steps. Repeat in a wrapper of your own, which joins them."
            )
    if not config.eval.episodes and (config.eval.envs or "q_bias" in config.log.diagnostics):
        raise ConfigError("`eval.envs` and the diagnostic `q_bias` need `eval.episodes`, which is 0")
    if not config.evaluates_on_training_env:
        return
    if config.eval.env or config.eval.envs:
        raise ConfigError(
            "with `eval.on_training_env` there is no other env, so `eval.env` should be empty, "
            "and `eval.envs` too"
        )
    if config.seeds * config.env.count > 1:
        raise ConfigError("`eval.on_training_env` needs a single copy: `seeds` and `env.count` should be 1")
