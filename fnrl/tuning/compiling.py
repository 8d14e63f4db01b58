"""Compiles the drivers' programs ahead of time, with the XLA options that suit each."""

import contextlib
import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from fnrl.tuning.garbage import gc_paused

Program = tuple[Any, tuple[Any, ...]]  # a jitted function, and the shapes of its arguments

# On CPU. For code that runs once, compiling is the whole cost, and these cut it to a third.
_RUNS_ONCE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}
# YNNPACK's matrix products are XLA's fastest, but its reductions slow LayerNorm several times over.
_RUNS_OFTEN = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# On a GPU, the whole loop becomes one CUDA graph, whose independent kernels run side by side.
_ONE_GRAPH = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,"
    "CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def _tuning(once: bool) -> dict[str, Any]:
    if jax.default_backend() == "cpu":
        return _RUNS_ONCE if once else _RUNS_OFTEN
    users_choice = "command_buffer" in os.environ.get("XLA_FLAGS", "")
    return _ONE_GRAPH if jax.default_backend() == "gpu" and not (once or users_choice) else {}


def _compile(lowered: Any, options: dict[str, Any], once: bool) -> Any:
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # an XLA that has dropped an option
        return lowered.compile(options | _tuning(once))
    return lowered.compile(options)


def release_memory() -> None:
    """glibc keeps the hundreds of megabytes that the compiler has freed, unless it is asked."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def compile_together(
    start: Program | None, programs: Sequence[Program], deterministic: bool = False
) -> tuple[Any, list[Any]]:
    """Compile each program while the next is being traced. `start` will run only once."""
    if jax.config.values["jax_disable_jit"]:
        return start and start[0], [function for function, _ in programs]
    options = {"xla_gpu_deterministic_ops": True} if deterministic else {}
    with gc_paused(), ThreadPoolExecutor() as threads:
        compiling = [
            threads.submit(_compile, call.lower(*shapes), options, once=False) for call, shapes in programs
        ]
        started = start and _compile(start[0].lower(*start[1]), options, once=True)
        return started, [each.result() for each in compiling]
