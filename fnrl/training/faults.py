"""What a compiled step can find wrong. It notes a number, and the host says what that means."""

from fnrl.envs.jax.adapter import unfit_observation
from fnrl.spaces.tasks import Task

FAULTS = (None, "the env's observation", "the env's reward", "the update's losses or gradients", "the action")
OBSERVATION_FAULT, REWARD_FAULT, UPDATE_FAULT, ACTION_FAULT = range(1, len(FAULTS))
UNFIT_FAULT = -1
MASK_FAULT = len(FAULTS)  # plus the agent's index: its mask allowed no action


def describe_fault(source: int, task: Task) -> str:
    if source == UNFIT_FAULT:
        return unfit_observation(task)
    if source < MASK_FAULT:
        return f"NaN or infinity in {FAULTS[source]}"
    whose = f"agent `{task.names[source - MASK_FAULT]}`" if task.names else "the agent"
    return f"the action mask of {whose} allows no action"
