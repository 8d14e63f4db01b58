"""What `check` and `train` say about a set-up whose results are right, but that may waste the user's time."""

from collections.abc import Sequence

from gymnasium import spaces

from fnrl.envs.host.batched import BatchedEnv
from fnrl.runs.plan import Plan
from fnrl.spaces.observations import image_layout, layout_of_shape
from fnrl.spaces.tasks import Group, Solo, Task

_MOST_CHANNELS = 32
_SMALLEST_GREY_IMAGE = 32  # a smaller matrix is more often a table of features


def _is_flattened_image(part: spaces.Space) -> bool:
    if not isinstance(part, spaces.Box) or image_layout(part):
        return False
    layout = layout_of_shape(part.shape)
    if layout == "hw":
        return min(part.shape) >= _SMALLEST_GREY_IMAGE
    return layout is not None and part.shape[layout.index("c")] <= _MOST_CHANNELS


def space_warnings(task: Task) -> list[str]:
    """Observations that look like images, but do not get the CNN."""
    holders: Sequence[Solo | Group] = [task.unstacked] if isinstance(task, Solo) else task.groups
    images = (
        f"An observation of shape {part.shape} looks like an image, but it is {part.dtype}, so it is "
        "flattened for the MLP. To get the CNN, have the env or a wrapper return it as uint8, in "
        f"`Box(0, 255, {part.shape}, np.uint8)`."
        for holder in holders
        for part in holder.observations.parts
        if _is_flattened_image(part)
    )
    return list(dict.fromkeys(images))


def cautions(plan: Plan) -> list[str]:
    config = plan.config
    found = space_warnings(plan.task)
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
    return found
