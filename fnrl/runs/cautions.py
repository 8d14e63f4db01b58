"""What `check` and `train` say about a set-up that runs, but may not do what its user expects."""

from fnrl.agents.config import CustomConfig, OffPolicyConfig
from fnrl.agents.methods import METHODS
from fnrl.agents.parts.optimizer import OptimizerConfig
from fnrl.config.schema import Config
from fnrl.envs.detection import space_warnings, wrapper_warnings
from fnrl.envs.vector import GymnasiumVector
from fnrl.runs.plan import Plan

SHARED_SIMULATOR = (
    "Copies of this env drive one simulator: stepping one moves the other, so the stored transitions and the "
    "scores are wrong. Give each copy a simulator of its own, or a process of its own with as many "
    "`env.workers` as copies. Or train one seed with `env.count=1`, and set `eval.on_training_env=true`."
)


# What makes a named method that method, beside its sizes and rates.
_DEFINING = (
    "agent.critic_head",
    "agent.target_critic",
    "agent.bc_alpha",
    "agent.random_shift",
    "agent.normalize_rewards",
    "network.torso",
    "network.shared_encoder",
    "network.critic_dropout",
    "network.unit_weights",
)


def _method_cautions(config: Config) -> list[str]:
    """A run's config.yaml spells out every key, so changing only its `agent.name` changes no part."""
    if (method := METHODS.get(config.agent.name)) is None:
        return []
    sections = {"agent": method.agent, "network": method.network}
    lost = []
    for key in _DEFINING:
        section, _, name = key.partition(".")
        settings = getattr(config, section)
        if name in sections[section] and getattr(settings, name) == type(settings).model_fields[name].default:
            lost.append(f"`{key}`")
    if not lost:
        return []
    return [
        f"This run is named {config.agent.name}, but its config switches off that method's "
        f"{', '.join(lost)}. Unless that is your ablation, take those keys out of the config."
    ]


def _support_cautions(agent: OffPolicyConfig) -> list[str]:
    if agent.critic_head != "categorical":
        return []
    support = f"[{agent.value_min:g}, {agent.value_max:g}]"
    fields = OffPolicyConfig.model_fields
    is_default = all(getattr(agent, key) == fields[key].default for key in ("value_min", "value_max"))
    if is_default and not agent.normalize_rewards:
        return [
            f"The categorical critics clip every return to {support}, the default. Unless your returns fit, "
            "set `agent.value_min` and `agent.value_max`, or `agent.normalize_rewards=true` with "
            "`agent.return_bound=5`."
        ]
    bound = agent.return_bound
    if agent.normalize_rewards and bound and max(-agent.value_min, agent.value_max) > 4 * bound:
        return [
            f"Scaled returns stay within ±{bound:g}, so most of the categorical critics' range, {support}, "
            "is never used. Bring `agent.value_min` and `agent.value_max` near `agent.return_bound`."
        ]
    return []


def cautions(plan: Plan) -> list[str]:
    """Those that need no step of the env."""
    config = plan.config
    has_twin = plan.envs.evaluation is not None and config.eval_env.wrappers == config.env.wrappers
    found = wrapper_warnings(plan.envs.first, has_twin)
    found += space_warnings(plan.task)
    if isinstance(plan.envs.first, GymnasiumVector):
        found.append(
            "A VectorEnv starts its own episodes, so a resume is not exact: it keeps all that was learnt, "
            "and starts a new episode in every copy."
        )
    if plan.envs.spends_steps_on_resets and isinstance(config.agent, CustomConfig):
        found.append(
            "This VectorEnv spends a step on each reset. Your agent's update should give no weight to the "
            "rows whose `valid` is false."
        )
    if not plan.updates:
        key = "`agent.rollout_length`" if config.on_policy else "`train.warmup`"
        found.append(
            f"`train.steps` ends before the first update, so nothing will be learnt. "
            f"Raise it, or lower {key}."
        )
    agent = config.agent
    if isinstance(agent, OffPolicyConfig):
        found += _method_cautions(config) + _support_cautions(agent)
    if (
        isinstance(agent, OptimizerConfig)
        and agent.lr_schedule != "constant"
        and agent.lr_final_fraction == 0
    ):
        length = agent.lr_schedule_updates or 0
        if plan.updates > length:
            found.append(
                f"The learning rates reach 0 after {length:,} of this run's {plan.updates:,} updates, and no "
                "weight moves after that. Raise `agent.lr_schedule_updates` or `agent.lr_final_fraction`. "
                "A run that has begun keeps its schedule, so go on in a new folder with `train.init_from`."
            )
    return found
