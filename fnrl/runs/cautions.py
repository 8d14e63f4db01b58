"""What `check` and `train` say about a set-up whose results are right, but that may waste the user's time."""

from fnrl.envs.host.batched import BatchedEnv
from fnrl.runs.plan import Plan


def cautions(plan: Plan) -> list[str]:
    config = plan.config
    found = []
    if isinstance(plan.envs.first, BatchedEnv):
        found.append(
            "A VectorEnv starts its own episodes, so a resume is not exact: it keeps all that was learnt, "
            "and starts a new episode in every copy."
        )
    if plan.envs.spends_steps_on_resets and config.agent.is_custom:
        found.append(
            "This VectorEnv spends a step on each reset. Your agent's update should give no weight to the "
            "transitions whose `valid` is false."
        )
    if not plan.updates:
        key = "`agent.rollout_length`" if config.on_policy else "`train.warmup`"
        found.append(
            f"`train.steps` ends before the first update, so nothing is learnt. Raise it, or lower {key}."
        )
    agent = dict(config.agent)
    ends_at_zero = agent.get("lr_schedule", "constant") != "constant" and not agent["lr_final_fraction"]
    if ends_at_zero and plan.updates > (length := agent["lr_schedule_updates"]):
        found.append(
            f"The learning rates reach 0 after {length:,} of this run's {plan.updates:,} updates, and no "
            "weight moves after that. Raise `agent.lr_schedule_updates` or `agent.lr_final_fraction`."
        )
    decay = agent.get("epsilon_decay_updates", 0)
    if 0 < 2 * plan.updates < decay and agent["epsilon_start"] > agent["epsilon_final"]:
        found.append(
            f"Epsilon falls over {decay:,} updates, and this run makes only {plan.updates:,}, so most of its "
            "actions stay random. Lower `agent.epsilon_decay_updates`."
        )
    return found
