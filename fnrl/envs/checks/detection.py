"""Finds set-ups that train without an error, but whose numbers may mislead. Nothing here refuses an env."""

import io
import re
from collections.abc import Iterator, Sequence

import gymnasium
from gymnasium import spaces

from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.make import Env
from fnrl.spaces.masks import INSIDE, choice_counts, mask_key
from fnrl.spaces.observations import image_layout, picture_layout
from fnrl.spaces.products import Actions
from fnrl.spaces.tasks import Group, Solo, Task

_INNER = ("env", "aec_env", "par_env", "_env")  # where wrappers keep what they wrap
_OVERRIDE = (
    "Give evaluation other wrappers with `eval.env.wrappers`, or set `eval.on_training_env=true` to "
    "evaluate on the training copy between episodes."
)
_MOST_CHANNELS = 32
_SMALLEST_GREY_PICTURE = 32  # a smaller matrix is more often a table of features


def _attributes(thing: object) -> dict[str, object]:
    return getattr(thing, "__dict__", {})


def _wrappers(env: Env) -> Iterator[object]:
    layer: object = env.env
    seen = set()
    while id(layer) not in seen:
        seen.add(id(layer))
        inner = next((value for name in _INNER if (value := _attributes(layer).get(name)) is not None), None)
        if inner is None:
            return
        yield layer
        layer = inner


def _is_named(wrapper: object, pattern: str) -> bool:
    """By name, so that a library's wrapper is known without importing the library."""
    return any(re.search(pattern, kind.__name__, re.IGNORECASE) for kind in type(wrapper).__mro__)


def _holds_moments(thing: object) -> bool:
    """A mean or a variance with a count or a decay beside it is a running one, not a constant."""
    words = {word for name in _attributes(thing) for word in name.lower().split("_")}
    return bool(words & {"mean", "var", "m2"}) and bool(words & {"count", "n", "decay", "momentum"})


def _statistics(wrapper: object) -> list[str]:
    """The names of the attributes that hold running statistics."""
    attributes = {name: value for name, value in _attributes(wrapper).items() if name not in _INNER}
    found = [name for name, value in attributes.items() if _holds_moments(value)]
    if _holds_moments(wrapper):
        found += [name for name in attributes if re.search("mean|var|m2", name)]
    return found


def _normalises_rewards(wrapper: object) -> bool:
    if _is_named(wrapper, "norm.*(reward|return)|(reward|return).*norm"):
        return True
    statistics = _statistics(wrapper)
    if isinstance(wrapper, gymnasium.RewardWrapper) or _is_named(wrapper, "reward.*scal|scal.*reward"):
        return bool(statistics)
    # A wrapper that only counts rewards holds their mean too, but does not scale by their spread.
    return _is_named(wrapper, "norm") and any(re.search("(^|_)(rew|ret)", name) for name in statistics)


def _writes_files(wrapper: object) -> bool:
    """The second test finds Stable-Baselines3's `Monitor`, whose `results_writer` holds its file."""
    direct = [value for name, value in _attributes(wrapper).items() if name not in _INNER]
    held = direct + [value for holder in direct for value in _attributes(holder).values()]
    files = [value for value in held if isinstance(value, io.IOBase) and not value.closed]
    on_disk = [file for file in files if not str(getattr(file, "name", "<memory>")).startswith("<")]
    return _is_named(wrapper, "RecordVideo|VideoRecorder") or any(file.writable() for file in on_disk)


def _wrapper_warning(wrapper: object, has_twin: bool) -> str | None:
    name = f"The wrapper `{type(wrapper).__name__}`"
    if _normalises_rewards(wrapper):
        return (
            f"{name} rescales rewards, so the returns that come through it are not the env's own. Remove "
            "it and set `agent.reward_scale`, or leave it out of `eval.env.wrappers`."
        )
    if _statistics(wrapper) and _attributes(wrapper).get("_update_running_mean", True):
        if isinstance(wrapper, gymnasium.ObservationWrapper) or _is_named(wrapper, "obs"):
            return (
                f"{name} keeps running statistics, which checkpoints, policy files and a fresh copy for "
                "evaluation do not have. Remove it and set `agent.normalize_observations=true`."
            )
        if has_twin:
            return (
                f"{name} keeps running statistics, which evaluation's fresh copy does not have. {_OVERRIDE}"
            )
    if has_twin and _writes_files(wrapper):
        return f"{name} writes files, and evaluation's fresh copy may write over them. {_OVERRIDE}"
    return None


def wrapper_warnings(env: Env, has_twin: bool = True) -> list[str]:
    """Wrappers whose state or files would be missed or spoilt. The env is not stepped.

    `has_twin` says that evaluation has a second copy with the same wrappers.
    """
    if not isinstance(env, HostEnv):  # a JAX env has no state outside its episode, and no side effects
        return []
    warnings = [_wrapper_warning(wrapper, has_twin) for wrapper in _wrappers(env)]
    warnings += [
        f"The wrapper `{type(wrapper).__name__}` changes actions. The env's action masks must describe the "
        "actions before that change, or else set `env.action_masks=false`."
        for wrapper in _wrappers(env)
        if env.task.has_masks and isinstance(wrapper, gymnasium.ActionWrapper)
    ]
    return list(dict.fromkeys(warning for warning in warnings if warning))


def changes_rewards(wrapper: object) -> bool:
    kinds = gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper
    return isinstance(wrapper, kinds) or _normalises_rewards(wrapper)


def returns_note(env: Env) -> str | None:
    """One sentence, if a wrapper changes the rewards that the reported returns add up."""
    for wrapper in _wrappers(env):
        if changes_rewards(wrapper):
            return (
                f"The returns are not the env's own, because the wrapper `{type(wrapper).__name__}` "
                f"{'normalises' if _normalises_rewards(wrapper) else 'changes'} its rewards."
            )
    return None


def _is_flattened_picture(part: spaces.Space) -> bool:
    if not isinstance(part, spaces.Box) or image_layout(part):
        return False
    layout = picture_layout(part.shape)
    if layout == "hw":
        return min(part.shape) >= _SMALLEST_GREY_PICTURE
    return layout is not None and part.shape[layout.index("c")] <= _MOST_CHANNELS


def _unusable_mask(space: spaces.Space, actions: Actions) -> str | None:
    choices = sum(choice_counts(actions))
    has_one = isinstance(space, spaces.Dict) and INSIDE in space.spaces
    if not has_one or not choices or mask_key(space, actions):
        return None
    return (
        f"The observation's `{INSIDE}` is not obeyed, because it is not one flat array of {choices} entries. "
        f"Flatten it, or also give it as `info['{INSIDE}']`."
    )


def space_warnings(task: Task) -> list[str]:
    """Observations that look like pictures but do not get the CNN, and masks that cannot be used."""
    holders: Sequence[Solo | Group] = [task.unstacked] if isinstance(task, Solo) else task.groups
    codecs = [holder.observations for holder in holders]
    masks = (_unusable_mask(holder.observations.space, holder.actions) for holder in holders)
    pictures = (
        f"An observation of shape {part.shape} looks like a picture, but it is {part.dtype}, so it is "
        "flattened for the MLP. To get the CNN, have the env or a wrapper return it as uint8, in "
        f"`Box(0, 255, {part.shape}, np.uint8)`."
        for codec in codecs
        for part in codec.parts
        if _is_flattened_picture(part)
    )
    return list(dict.fromkeys([*pictures, *filter(None, masks)]))
