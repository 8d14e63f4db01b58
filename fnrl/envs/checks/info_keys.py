"""Finds the keys of `env.keep_info` and `log.info_sums` in what the env's steps give."""

from collections.abc import Sequence

import jax
import numpy as np

from fnrl.core.types import Tree
from fnrl.envs.checks.playing import play
from fnrl.envs.info import examples_in
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.make import Env
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

_MOST_STEPS = 2_000


def info_examples(env: Env, kept: Sequence[str], summed: Sequence[str]) -> dict[str, Tree]:
    """Zeros like each entry. A host env is played until all have come, since some come only at an end."""
    wanted = dict.fromkeys(kept, "env.keep_info") | dict.fromkeys(summed, "log.info_sums")
    found = dict(env.numeric_info) if isinstance(env, PackedJaxEnv) else {}
    for step in () if isinstance(env, PackedJaxEnv) else play(env, 0, _MOST_STEPS):
        found = examples_in(step.info, env.task.names) | found
        if wanted.keys() <= found.keys():
            break

    for key, setting in wanted.items():
        if key not in found:
            raise ConfigError(
                f"`{setting}` names `{key}`, but no step's info held numbers under that key, only under "
                f"{sorted(found)}.{suggestion(key, found)} If it is rare, give it as 0 in the other steps."
            )
        if key in summed:
            if any(like.size != 1 for like in jax.tree.leaves(found[key])):
                raise ConfigError(
                    f"`log.info_sums` names `{key}`, which should be one number in the env's info"
                )
            found[key] = jax.tree.map(np.squeeze, found[key])
    return {key: found[key] for key in wanted}
