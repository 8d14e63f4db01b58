"""Compiles the drivers' programs ahead of time, with the XLA options that suit each."""

import contextlib
import ctypes
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NoReturn, cast

import jax

from fnrl.backend.garbage import gc_paused
from fnrl.core.types import Tree

log = logging.getLogger("fnrl")

Program = tuple[jax.stages.Wrapped, tuple[Tree, ...]]  # a jitted function, and its arguments' shapes
Executable = Callable[..., Tree]
Options = Mapping[str, str | int | bool]

# On CPU. For code that runs once, compiling is the whole cost, and these cut it to a third.
_RUNS_ONCE: Options = {"xla_backend_optimization_level": 0} | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
# YNNPACK's matrix products are XLA's fastest, but its reductions slow LayerNorm several times over.
_RUNS_OFTEN: Options = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_copy_insertion_use_region_analysis": True,  # a loop then copies less of its carry
    "xla_cpu_prefer_vector_width": 512,  # bits, on a CPU that has them
}
# On a GPU, the whole loop becomes one CUDA graph, whose independent kernels run side by side.
_ONE_GRAPH: Options = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,"
    "CONDITIONAL,WHILE,CONVOLUTION",
    "xla_gpu_graph_min_graph_size": 1,
    # From JAX 0.11 on, this pass gives a scan's slices copies that keep its loop out of the graph.
    "xla_disable_hlo_passes": "dynamic-slice-annotator",
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def tuning_options(once: bool) -> Options:
    if jax.default_backend() == "cpu":
        return _RUNS_ONCE if once else _RUNS_OFTEN
    users_choice = "command_buffer" in os.environ.get("XLA_FLAGS", "")
    return _ONE_GRAPH if jax.default_backend() == "gpu" and not (once or users_choice) else {}


def _required(deterministic: bool) -> Options:
    return {"xla_gpu_deterministic_ops": True} if deterministic else {}


def jit(function: Callable[..., Tree], deterministic: bool, **options: Tree) -> jax.stages.Wrapped:
    """For a program that is not compiled ahead of time, but has to obey `train.deterministic_kernels`."""
    return jax.jit(function, compiler_options=dict(_required(deterministic)) or None, **options)


def _tuned(compile_with: Callable[[Options], Tree], required: Options, tuning: Options) -> Tree:
    """XLA's options come and go. Tuning only changes speed, so the program may do without it."""
    try:
        return compile_with({**required, **tuning})
    except jax.errors.JaxRuntimeError as error:
        if not tuning:
            raise
        compiled = compile_with(required)  # if the fault is the program's, this raises it
        log.info("XLA refused fnrl's tuning options, so training may be slower: %s", error)
        return compiled


def _compile(lowered: jax.stages.Lowered, required: Options, tuning: Options) -> Executable:
    # JAX's annotation leaves out integers, which XLA's numeric options need.
    return _tuned(lambda own: lowered.compile(cast(jax.stages.CompilerOptions, own)), required, tuning)


def compile_with_callback(program: Program, deterministic: bool) -> tuple[Executable, int]:
    """A program that calls back into Python and donates its first argument; and its `scratch_bytes`.

    JAX is slow to call the compiled object of such a program, so this calls a `jit` that has it in its cache.
    It waits for the result, or the user's code would run beside their env's step.
    """
    function, shapes = cast(tuple[Tree, Tree], program)

    def compile_with(options: Options) -> tuple[Executable, int]:
        with gc_paused():
            shardings = jax.tree.map(lambda leaf: leaf.sharding, function.eval_shape(*shapes))
            call = jax.jit(
                function, donate_argnums=0, out_shardings=shardings, compiler_options=dict(options) or None
            )
            scratch = scratch_bytes(call.lower(*shapes).compile())
        return lambda *arguments: jax.block_until_ready(call(*arguments)), scratch

    if jax.config.values["jax_disable_jit"]:
        return function, 0
    return _tuned(compile_with, _required(deterministic), tuning_options(once=False))


def scratch_bytes(program: Executable) -> int:
    """What it takes on a device beside its arguments and results."""
    analysis: Tree = program.memory_analysis() if isinstance(program, jax.stages.Compiled) else None
    return analysis.temp_size_in_bytes if analysis else 0


def release_memory() -> None:
    """glibc keeps the hundreds of megabytes that the compiler has freed, unless it is asked."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def _no_start(*arguments: Tree) -> NoReturn:
    raise RuntimeError("no start program was compiled, because the run was to be resumed")


def compile_together(
    start: Program | None, programs: Sequence[Program], deterministic: bool = False
) -> tuple[Executable, list[Executable]]:
    """Compile each program while the next is being traced. `start` will run only once."""
    if jax.config.values["jax_disable_jit"]:
        return start[0] if start else _no_start, [function for function, _ in programs]
    with gc_paused(), ThreadPoolExecutor() as threads:

        def begin(program: Program, once: bool = False) -> Future[Executable]:
            function, shapes = program
            return threads.submit(
                _compile, function.lower(*shapes), _required(deterministic), tuning_options(once)
            )

        # The first takes longest to compile. Nothing overlaps the last, so that is a small one.
        first = begin(programs[0])
        starting = None if start is None else begin(start, once=True)
        compiling = [first, *map(begin, programs[1:])]
        return starting.result() if starting else _no_start, [each.result() for each in compiling]
