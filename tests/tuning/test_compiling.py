"""XLA's options come and go between versions, and only the ones that it refuses may be lost."""

from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from fnrl.tuning import compiling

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
        mock.patch.object(compiling, "_tuning", return_value=tuning),
        mock.patch.object(jax.stages.Lowered, "compile", autospec=True, side_effect=compile_or_fail) as spy,
    ):
        _, (double,) = compiling.compile_together(None, [program], deterministic=True)
    assert double(jnp.float32(3)) == 6
    return spy.call_args.args[1]


@pytest.mark.parametrize(
    "refused",
    [
        {"xla_cpu_gone": True},
        {"xla_cpu_gone": True, "xla_backend_optimization_level_2": 1},
        {"xla_gpu_command_buffer_scheduling_mode": "NO_SUCH_MODE"},
    ],
    ids=str,
)
def test_an_option_that_xla_refuses_does_not_cost_the_others(refused):
    assert compile_with(refused | KNOWN) == KNOWN | {"xla_gpu_deterministic_ops": True}


def test_a_failure_that_names_no_option_drops_the_tuning_with_a_warning(caplog):
    options = compile_with(KNOWN, fault=lambda options: KNOWN.keys() <= options.keys())
    assert options == {"xla_gpu_deterministic_ops": True}
    assert "may be slower" in caplog.text


def test_a_fault_of_the_program_is_raised_and_not_blamed_on_the_tuning(caplog):
    with pytest.raises(jax.errors.JaxRuntimeError, match="a pass failed"):
        compile_with(KNOWN, fault=lambda options: True)
    assert "may be slower" not in caplog.text
