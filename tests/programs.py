"""Many tests train one config several times. JAX's cache saves compiling it again, but not lowering."""

import contextlib
from unittest import mock

import jax

from fnrl.runs.plan import Plan

_OUTSIDE_THE_PROGRAMS = ("train.steps", "train.checkpoint", "train.init_from", "eval.", "log.every", "seed")
_EXECUTABLES = ("_start", "_chunk", "_interact", "_learn", "scratch_bytes")


@contextlib.contextmanager
def compiled_once():
    """For one test, so that nothing which another has patched is compiled in."""
    make_driver, known = Plan.make_driver, {}

    def make_reusing_driver(plan, runs):
        driver, config = make_driver(plan, runs), plan.config
        code = [value for section in (config.env, config.agent, config.network) for _, value in section]
        settings = {
            key: value for key, value in config.flat().items() if not key.startswith(_OUTSIDE_THE_PROGRAMS)
        }
        key = repr((settings, code, driver.shapes, jax.default_backend(), dict(jax.config.values)))
        compile_anew = driver.compile

        def compile_or_reuse(fresh):
            if key in known:
                return vars(driver).update(known[key])
            compile_anew(fresh)
            if fresh and config.replay.hindsight == "none":  # hindsight's programs call their own run's env
                known[key] = {name: vars(driver)[name] for name in _EXECUTABLES if name in vars(driver)}

        driver.compile = compile_or_reuse
        return driver

    with mock.patch.object(Plan, "make_driver", make_reusing_driver):
        yield
