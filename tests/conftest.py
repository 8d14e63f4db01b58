import gc
import os
from importlib.metadata import version

# The tests' time goes to tracing and compiling tiny programs. Subprocesses inherit these settings too.
# XLA aborts on a flag that it does not know, so the later ones are only for the version known to have them.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0"
    + (
        " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        " --xla_llvm_disable_expensive_passes=true"
    )
    * version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share one GPU

import jax
import pytest

from tests.programs import compiled_once


def pytest_collection_finish():
    """Tracing makes many objects, and each collection would walk all that torch and JAX have imported."""
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)


def pytest_runtest_teardown():
    """The same for what JAX's caches keep of each test. Its check for leaks collects after every trace."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _lower_each_trainer_once():
    with compiled_once():
        yield


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def true_float32():
    """A GPU rounds the inputs of its matrix products, unless it is told not to."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(autouse=True, scope="session")
def _compile_each_program_once(tmp_path_factory):
    """Many tests train the same tiny config. Unless you name a cache, it lasts for one run of the suite."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
