"""What `check` and `train` say about a set-up that runs, but may not do what its user expects."""

from fnrl.agents.config import CustomConfig
from fnrl.envs.checks.detection import space_warnings, wrapper_warnings
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.runs.plan import Plan

SHARED_SIMULATOR = (
    "Copies of this env drive one simulator: stepping one moves the other, so the stored transitions and the "
    "scores are wrong. Give each copy a simulator of its own, or a process of its own with as many "
    "`env.workers` as copies. Or train one seed with `env.count=1`, and set `eval.on_training_env=true`."
)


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
    return found
