"""XLA's options come and go between versions, and a run must not depend on them."""

from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from fnrl.backend import compiling

KNOWN = {"xla_backend_optimization_level": 0}


def compile_with(tuning, fault=None):
    """The options of the last compilation, whose program must run. `fault` may fail an attempt."""
    real_compile = jax.stages.Lowered.compile

    def compile_or_fail(lowered, options):
        if fault and fault(options):
            raise jax.errors.JaxRuntimeError("INTERNAL: a pass failed")
        return real_compile(lowered, options)

    # A new function each time, so that JAX has not compiled it yet.
    program = (jax.jit(lambda x: 2 * x), (jax.ShapeDtypeStruct((), jnp.float32),))
    with (
        mock.patch.object(compiling, "tuning_options", return_value=tuning),
        mock.patch.object(jax.stages.Lowered, "compile", autospec=True, side_effect=compile_or_fail) as spy,
    ):
        _, (double,) = compiling.compile_together(None, [program], deterministic=True)
    assert double(jnp.float32(3)) == 6
    return spy.call_args.args[1]


def test_an_option_that_xla_refuses_drops_the_tuning_and_not_what_was_asked_for(caplog):
    caplog.set_level("INFO", "fnrl")
    assert compile_with({"xla_cpu_gone": True} | KNOWN) == {"xla_gpu_deterministic_ops": True}
    assert "may be slower" in caplog.text


@pytest.mark.parametrize("once", [False, True])
def test_this_xla_knows_every_option(once):
    assert compile_with(compiling.tuning_options(once)).keys() >= compiling.tuning_options(once).keys()


def test_a_fault_of_the_program_is_raised_and_not_blamed_on_the_tuning(caplog):
    with pytest.raises(jax.errors.JaxRuntimeError, match="a pass failed"):
        compile_with(KNOWN, fault=lambda options: True)
    assert "may be slower" not in caplog.text
