"""Which env to train on."""

from typing import Annotated, Any, Literal, Self

import gymnasium
from pydantic import Field, field_validator, model_validator

from fnrl.settings.base import Count, Keywords, Names, Natural, Real, Reference, Settings, setting
from fnrl.settings.user_code import reference_name

HOST_SUITES = ("gymnasium", "pettingzoo", "torch", "atari")
_NOT_FOR_ATARI = ("factory", "wrappers", "pixels", "critic_only", "workers", "action_repeat")


class WrapperConfig(Settings):
    name: Reference
    kwargs: Keywords = setting({}, "")


class EnvConfig(Settings):
    suite: Literal[
        "gymnasium",
        "pettingzoo",
        "torch",
        "atari",
        "builtin",
        "gymnax",
        "jaxmarl",
        "jumanji",
        "navix",
        "playground",
        "jax",
        "dataset",
    ] = setting(
        "gymnasium",
        "Where the env comes from; `pettingzoo` by default for a team. `jax` is your own JAX env. "
        "`torch` is a batched simulator in torch. `dataset` stands in where `replay.data` is all there is.",
    )
    id: str | None = setting(None, "The env's registered id in `env.suite`, such as `Pendulum-v1`.")
    factory: Reference | None = setting(
        None,
        "`module:callable` that returns one env or a Gymnasium `VectorEnv`, also found in the working "
        "directory. It wins over an `id` beside it, but an override of `id` clears it.",
    )
    kwargs: Keywords = setting(
        {},
        "Keyword arguments for the env's constructor. The text `${NAME}` stands for that environment "
        "variable.",
    )
    wrappers: tuple[WrapperConfig, ...] = setting(
        (),
        "Wrappers of the env, innermost first. Each is `module:callable`, or `{name: module:callable, "
        "kwargs: {...}}`.",
    )
    count: Count = setting(1, "How many parallel envs are stepped together.")
    workers: Natural = setting(
        0, "How many subprocesses share out the parallel envs. With 0 they step in this process."
    )
    team: bool = setting(
        False, "Take each part of a Gymnasium env's Tuple spaces as an agent. A multi-agent method sets it."
    )
    action_bounds: tuple[Real, Real] | None = setting(
        None, "`[low, high]` for the unbounded dimensions of a Box of actions."
    )
    action_repeat: Annotated[Count, Field(le=1024)] = setting(
        1, "Env steps that each action lasts. fnrl counts them as one step, and sums their rewards."
    )
    pixels: Annotated[Count, Field(ge=8, le=4096)] | None = setting(
        None, "See a Gymnasium env through its rendering, as a square image with this side."
    )
    frame_stack: Annotated[Count, Field(le=1024)] = setting(
        1, "How many of the newest observations the agent sees. The replay buffer keeps each of them once."
    )
    action_masks: bool = setting(
        True,
        "Obey the env's action masks. False by default for a custom agent.",
    )
    critic_only: Names = setting(
        (), "Keys of a Dict observation that the actor never sees, and that the trained policy does not need."
    )
    keep_info: Names = setting(
        (),
        "Keys of a step's `info` that are stored with its transition, and reach an update as `batch.info`.",
    )
    stagger: bool = setting(
        False,
        "Cut each parallel env's first episode short at a random step, so that they do not all end together.",
    )
    randomize: bool = setting(False, "For Playground: give each episode physics from the task's randomiser.")
    score: Literal["own", "wrapped"] = setting(
        "own",
        "What reported returns add up: the env's own rewards, from beneath its wrappers and over whole "
        "games, or those that the wrappers pass on to the agent.",
    )
    seed_argument: bool = setting(
        False,
        "Give each parallel env its own `seed` among `env.kwargs`. fnrl sets this for an env that turns out"
        " to need it.",
    )
    trial: bool = setting(
        True,
        "Play the env briefly before training, and fix or refuse what would give wrong results. "
        "False takes the env exactly as it is.",
    )

    @field_validator("wrappers", mode="before")
    @classmethod
    def _bare_names(cls, wrappers: object) -> list[object]:
        if not isinstance(wrappers, list | tuple):
            wrappers = [wrappers] if wrappers else []
        return [each if isinstance(each, dict | WrapperConfig) else {"name": each} for each in wrappers]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.id and not self.factory:
            raise ValueError("the config needs `env.id` or `env.factory`")
        if self.workers and not self.on_host:
            raise ValueError(f"`env.workers` does not apply to the {self.suite} suite, which runs in JAX")
        if self.pixels and not self.on_host:
            raise ValueError(f"`env.pixels` does not apply to the {self.suite} suite, which runs in JAX")
        if self.randomize and (self.suite != "playground" or self.factory):
            raise ValueError("`env.randomize` needs an `env.id` of the playground suite")
        for key in _NOT_FOR_ATARI if self.suite == "atari" else ():
            if getattr(self, key) != EnvConfig.model_fields[key].default:
                raise ValueError(
                    f"`env.{key}` does not apply to the atari suite, which plays and preprocesses in C++. "
                    "See its `env.kwargs`, or use the gymnasium suite with `env.id=ale_py:ALE/Pong-v5`."
                )
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError("`env.action_bounds` should be [low, high], with low below high")
        return self

    def verbatim(self) -> dict[str, Any]:
        """The keys that JSON would alter: it has no infinity, and only text for keys."""
        wrappers = [{"name": reference_name(each.name), "kwargs": each.kwargs} for each in self.wrappers]
        return {"kwargs": self.kwargs, "wrappers": wrappers}

    @property
    def on_host(self) -> bool:
        return self.suite in HOST_SUITES

    @property
    def is_gymnasiums_own(self) -> bool:
        """One of the envs that come with Gymnasium, with no code of the user's around it and no rendering."""
        if (
            self.suite != "gymnasium"
            or self.factory
            or self.wrappers
            or self.pixels
            or self.kwargs.get("render_mode")
        ):
            return False
        spec = gymnasium.registry.get(str(self.id))
        return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
