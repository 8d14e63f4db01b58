"""What `check` and `train` say about a set-up that runs, but may not do what its user expects."""

from fnrl.agents.config import CustomConfig, OffPolicyConfig
from fnrl.agents.parts.optimizer import OptimizerConfig
from fnrl.envs.detection import space_warnings, wrapper_warnings
from fnrl.envs.vector import GymnasiumVector
from fnrl.runs.plan import Plan

SHARED_SIMULATOR = (
    "Copies of this env drive one simulator: stepping one moves the other, so the stored transitions and the "
    "scores are wrong. Give each copy a simulator of its own, or a process of its own with as many "
    "`env.workers` as copies. Or train one seed with `env.count=1`, and set `eval.on_training_env=true`."
)


def _support_was_left_unscaled(agent: OffPolicyConfig) -> bool:
    keys = ("value_min", "value_max", "reward_scale", "normalize_rewards")
    untouched = all(getattr(agent, key) == OffPolicyConfig.model_fields[key].default for key in keys)
    return agent.critic_head == "categorical" and untouched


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
    if isinstance(agent, OffPolicyConfig) and _support_was_left_unscaled(agent):
        found.append(
            f"The categorical critics clip every return to [{agent.value_min:g}, {agent.value_max:g}], and "
            "rewards are not scaled to fit. Set `agent.normalize_rewards=true`, or `agent.value_min` and "
            "`agent.value_max`."
        )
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
