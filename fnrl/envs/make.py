"""From an `EnvConfig` to one env."""

import contextlib
import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import gymnasium

from fnrl.envs.base import check_bounds_apply
from fnrl.envs.builtin.cue import Cue
from fnrl.envs.builtin.pendulum import Pendulum
from fnrl.envs.builtin.reach import Reach
from fnrl.envs.builtin.spread import SimpleSpread
from fnrl.envs.config import EnvConfig
from fnrl.envs.host import views
from fnrl.envs.host.adapters import GymnasiumEnv, HostEnv, ParallelEnv, PettingZooEnv
from fnrl.envs.host.atari import Atari
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.host.calling import exit_as_error
from fnrl.envs.host.known_wrappers import time_limit, without_normalizer
from fnrl.envs.host.rendering import off_screen
from fnrl.envs.host.torch_vector import TorchVector
from fnrl.envs.host.tuple_team import TupleTeam, has_tuple_spaces
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.envs.jax import views as jax_views
from fnrl.envs.jax.adapter import JaxEnv, PackedJaxEnv, Precision
from fnrl.envs.jax.gymnax import adapted_if_gymnax, from_gymnax
from fnrl.envs.jax.jaxmarl import JaxMARL
from fnrl.envs.jax.playground import Playground
from fnrl.envs.jax.timesteps import Jumanji, Navix
from fnrl.envs.masks import check_masks_fit, with_masks
from fnrl.envs.minari import DatasetSpaces
from fnrl.errors import ConfigError, describe, missing_extra, require_extra
from fnrl.settings.base import suggestion
from fnrl.settings.secrets import digest, with_variables
from fnrl.settings.user_code import import_module, reference_name, resolve
from fnrl.spaces.masks import choice_counts, mask_key
from fnrl.spaces.tasks import Solo, Task, Team, spaces_of

Env = HostEnv | PackedJaxEnv
Made = TypeVar("Made")

BUILTIN: dict[str, Callable[..., JaxEnv]] = {
    "Cue-v0": Cue,
    "Pendulum-v1": Pendulum,
    "Reach-v0": Reach,
    "simple_spread-v4": SimpleSpread,
}

# How the ids of other suites look, for a user who has left `env.suite` out.
_IDS_OF_SUITES = {
    "builtin": f"^({'|'.join(BUILTIN)})$",
    "gymnax": r"-(MinAtar|bsuite|misc)$",
    "atari": r"^ALE/|NoFrameskip|^(Pong|Breakout)(-v\d)?$",
    "navix": r"^Navix-",
    "jaxmarl": r"SMAX$|^MPE_",
}


def _builtin(id: str, **kwargs: object) -> JaxEnv:
    if id not in BUILTIN:
        raise ConfigError(
            f"`env.id` should be one of {', '.join(BUILTIN)}, but is `{id}`.{suggestion(id, BUILTIN)}"
        )
    return BUILTIN[id](**kwargs)


def _gymnasium(id: str, **kwargs: Any) -> gymnasium.Env:
    if ":" in id:
        import_module(id.partition(":")[0], "env.id")
    try:
        return gymnasium.make(id, **{"disable_env_checker": True, **kwargs})
    except gymnasium.error.DependencyNotInstalled:
        module = str(getattr(gymnasium.registry.get(id), "entry_point", ""))
        for extra in ("mujoco", "box2d"):
            if module.startswith(f"gymnasium.envs.{extra}"):
                raise missing_extra(id, extra) from None
        raise
    except gymnasium.error.UnregisteredEnv as error:
        for suite, ids in _IDS_OF_SUITES.items():
            if re.search(ids, id):
                raise ConfigError(f"Gymnasium has no env `{id}`. Try `env.suite={suite}`.") from error
        raise


def _pettingzoo(id: str, **kwargs: object) -> ParallelEnv | gymnasium.Env:
    if ":" in id:  # a multi-agent method has this suite by default, also for lbforaging
        import_module(id.partition(":")[0], "env.id")
        if id.partition(":")[2] in gymnasium.registry:
            return _gymnasium(id, **kwargs)
    require_extra("`env.suite: pettingzoo`", "pettingzoo", "pettingzoo", "mpe2")
    importlib.import_module("mpe2")  # registers the `mpe/` namespace
    module, _, id = id.rpartition(":")
    id = f"mpe/{id}" if id.startswith("simple") and not module else id
    return importlib.import_module("pettingzoo").make("parallel", id, **kwargs)


_SUITES: dict[str, Callable[..., object]] = {
    "builtin": _builtin,
    "gymnasium": _gymnasium,
    "pettingzoo": _pettingzoo,
    "torch": _gymnasium,
    "gymnax": from_gymnax,
    "jaxmarl": JaxMARL,
    "jumanji": Jumanji,
    "navix": Navix,
    "playground": Playground,
    "dataset": DatasetSpaces,
}


def _construct(what: str, function: Callable[..., Made], /, *arguments: object, **kwargs: object) -> Made:
    try:
        return function(*arguments, **kwargs)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"cannot make {what}: {describe(error)}") from error


def make_env(
    config: EnvConfig,
    with_state: bool = False,
    info_keys: Sequence[str] = (),
    seed: int = 0,
    precision: Precision = contextlib.nullcontext,
) -> Env:
    """`with_state` adds a team env's `state()` to its observations. `info_keys` go into `Outcome.info`.

    `seed` is for `env.seed_argument`, and `precision` for a JAX env's matrix products.
    """
    if config.suite == "atari":
        arguments = (str(config.id), config.count, config.frame_stack, info_keys)
        return _construct(f"the env `{config.id}`", Atari, *arguments, **config.kwargs)
    with exit_as_error(), off_screen() if config.pixels else contextlib.nullcontext():
        if config.pixels:
            config = asking_for_images(config)
        env = _unwrapped(config, seed)
        try:
            if config.pixels and getattr(env, "render_mode", "") is None:  # its factory takes no such keyword
                env.unwrapped.render_mode = "rgb_array"
            for wrapper in config.wrappers:
                wrap = resolve(wrapper.name, "env.wrappers")
                what = f"the wrapper `{reference_name(wrapper.name)}`"
                env = _construct(what, wrap, env, **with_variables(wrapper.kwargs))
            if (config.team or config.suite == "pettingzoo") and has_tuple_spaces(env):
                env = TupleTeam(env)
            made = _construct("use of the env", _as_the_agent_sees_it, env, config, with_state, info_keys)
            if isinstance(made, PackedJaxEnv):
                made.precision = precision
            return made
        except BaseException:
            with contextlib.suppress(Exception):  # it may hold a simulator, or be no env at all
                env.close()
            raise


def asking_for_images(config: EnvConfig) -> EnvConfig:
    """With `render_mode="rgb_array"` among the kwargs, if the env is a host one that takes it."""
    factory = resolve(config.factory, "env.factory") if config.factory else None
    if (
        not config.on_host
        or config.suite == "atari"
        or (factory and "render_mode" not in inspect.signature(factory).parameters)
    ):
        return config
    return config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})


def _unwrapped(config: EnvConfig, seed: int) -> Any:
    kwargs = with_variables(config.kwargs)
    if config.seed_argument:  # a seed of the user's own still changes them all
        kwargs["seed"] = int(digest((kwargs.get("seed"), seed)), 16) >> 2
    if config.factory:
        factory = resolve(config.factory, "env.factory")
        made = _construct(f"the env `{reference_name(config.factory)}`", factory, **kwargs)
        return made if config.on_host else _construct("use of the env", adapted_if_gymnax, made)
    if config.suite == "jax":
        raise ConfigError(
            "`env.suite: jax` needs `env.factory`. fnrl's own JAX envs are `env.suite: builtin`."
        )
    suite = _SUITES[config.suite]
    if config.suite == "playground":
        suite = partial(suite, privileged=bool(config.critic_only), randomize=config.randomize)
    return _construct(f"the env `{config.id}`", suite, config.id, **kwargs)


def _as_the_agent_sees_it(env: Any, config: EnvConfig, with_state: bool, info_keys: Sequence[str]) -> Env:
    adapted = _adapt(env, config, with_state, info_keys)
    keys = ("action_repeat", "pixels", "frame_stack", "critic_only")
    asked = [key for key in keys if getattr(config, key) != EnvConfig.model_fields[key].default]
    is_vector = isinstance(adapted, BatchedEnv)
    if asked and not isinstance(adapted.task, Solo):
        hint = " A team's critics can read its `state()`: see `agent.critic_input`." * bool(
            config.critic_only
        )
        raise ConfigError(f"`env.{asked[0]}` needs an env with one agent, but this one has a team.{hint}")
    if is_vector and asked not in ([], ["critic_only"]):
        raise ConfigError(f"`env.{asked[0]}` needs an env that fnrl resets itself, not a VectorEnv")

    own_task = adapted.task
    own_env = env
    if isinstance(adapted, TorchVector):  # no wrapper of fnrl's takes tensors
        adapted.task = _with_settings(own_task, own_task, config)  # type: ignore[assignment]
        adapted.time_limit = time_limit(env)
        if config.action_bounds:
            check_bounds_apply(adapted.own_action_space, config.action_bounds)
        if config.score == "own":
            adapted.score_beneath(env)
        if config.action_masks and choice_counts(adapted.task.actions):
            adapted.refuse_masks()
        return adapted
    if config.action_bounds and config.trial and isinstance(own_task, Solo):
        check_bounds_apply(env.single_action_space if is_vector else env.action_space, config.action_bounds)
    if config.score == "own" and not config.on_host:
        env = jax_views.OwnRewards.if_wrapped(env)
    if config.action_masks:
        env = with_masks(env, own_task, config.on_host)
    if config.action_repeat > 1:
        env = (views.ActionRepeat if config.on_host else jax_views.ActionRepeat)(env, config.action_repeat)
    if config.pixels:
        assert isinstance(own_task, Solo)
        mask = mask_key(env.observation_space, own_task.actions) if config.action_masks else None
        env = views.Pixels(env, config.pixels, [*config.critic_only, *filter(None, [mask])])
    if config.frame_stack > 1:
        env = (views.FrameStack if config.on_host else jax_views.FrameStack)(env, config.frame_stack)
    if env is not adapted.env:
        adapted = _adapt(env, config, with_state, info_keys)
    adapted.task = _with_settings(adapted.task, own_task, config)  # type: ignore[assignment]
    if adapted.task.has_masks and config.action_repeat > 1:
        raise ConfigError(
            "`env.action_repeat` could repeat an action that this env's mask has since made illegal"
        )
    if config.action_masks and config.trial:
        check_masks_fit(own_env, adapted.task)
    adapted.time_limit = time_limit(own_env, config.action_repeat)
    if isinstance(adapted, HostEnv):
        adapted.has_lost_normalizer = config.trial and without_normalizer(own_env)
        if config.score == "own":
            adapted.score_beneath(own_env)
    return adapted


def _with_settings(wrapped: Task, own: Task, config: EnvConfig) -> Task:
    if isinstance(wrapped, Solo):
        assert isinstance(own, Solo)
        spaces = (wrapped.observations.space, own.actions.space)
        return Solo(*spaces, config.critic_only, config.frame_stack, config.action_masks)
    state_space = None if wrapped.state is None else wrapped.state.space
    return Team(*spaces_of(wrapped), state_space, config.action_masks)


def _adapt(env: Any, config: EnvConfig, with_state: bool, info_keys: Sequence[str]) -> Env:
    if config.suite == "torch":
        return TorchVector(env, config.action_bounds, info_keys)
    if isinstance(env, gymnasium.vector.VectorEnv) and config.on_host:
        return GymnasiumVector(env, config.action_bounds, info_keys)
    if hasattr(env, "agent_iter"):
        simultaneous = getattr(env, "metadata", {}).get("is_parallelizable")
        wrapper = "aec_to_parallel" if simultaneous else "turn_based_aec_to_parallel"
        raise ConfigError(
            "the env is a PettingZoo AEC env, whose agents take turns. fnrl needs a parallel one: add "
            f"`pettingzoo.utils:{wrapper}` to `env.wrappers`."
        )
    team = hasattr(env, "possible_agents")
    if config.on_host != (team or isinstance(env, gymnasium.Env)):
        raise ConfigError(
            f"`env.suite` is {config.suite}, but the env is a {type(env).__name__}. Use `gymnasium` for a "
            "gymnasium.Env (not one of the old `gym`), `pettingzoo` for a parallel env, `jax` for a JAX env."
        )
    if not config.on_host:
        return PackedJaxEnv(env, config.action_bounds, with_state, info_keys)
    if team:
        return PettingZooEnv(env, config.action_bounds, with_state, info_keys)
    return GymnasiumEnv(env, config.action_bounds, info_keys)
