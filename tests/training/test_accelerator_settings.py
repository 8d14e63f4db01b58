import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

from fnrl.cli.compilation_cache import keep_compilations
from fnrl.config.yaml_text import dump_yaml
from tests.running import saved, tiny, train
from tests.training.test_programs import PENDULUM, driver_for


class Mixing:
    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, key):
        return jax.random.normal(key, (5, 5)), np.zeros(1)

    def step(self, key, state, action):
        return jax.nn.tanh(state @ state), action, state[0, 0], False, False


def products(config):
    ((function, shapes),) = driver_for(config).programs
    text = jax.export.export(function, platforms=["cuda", "tpu"])(*shapes).mlir_module()
    return re.findall(r"stablehlo\.dot_general.*", text)


@pytest.mark.slow
def test_bfloat16_updates_keep_float32_state_and_stay_close():
    config = tiny(PENDULUM, "sac", network={"compute_dtype": "bfloat16", "memory": "gru", "memory_size": 4})
    assert sum("xbf16>, tensor" in line for line in products(config)) >= 9
    short = {"train.steps": 11}
    rounded = saved(train(config, short).out)
    exact = saved(train(config, short | {"network.compute_dtype": "float32"}, "exact").out)
    assert {array.dtype.name for name, array in rounded.items() if name.endswith("kernel")} == {"float32"}
    name = "agent.critic_optimizer.mu.0"
    assert 0 < np.linalg.norm(rounded[name] - exact[name]) < 0.05 * np.linalg.norm(exact[name])


def test_the_matmul_precision_reaches_every_product_of_a_network_forward_and_backward():
    lines = products(tiny(PENDULUM, network={"matmul_precision": "highest"}))
    matrices = [line for line in lines if not line.split(" loc(")[0].endswith("tensor<f32>")]  # not the norms
    assert len(matrices) > 10
    assert all("HIGHEST" in line for line in matrices)


def test_deterministic_kernels_are_asked_of_the_compiler_and_a_profile_is_written():
    compile = jax.stages.Lowered.compile
    with mock.patch.object(jax.stages.Lowered, "compile", autospec=True, side_effect=compile) as spy:
        train(tiny(PENDULUM), {"train.deterministic_kernels": True, "log.profile_at": 20})
    assert [call.args[1]["xla_gpu_deterministic_ops"] for call in spy.call_args_list] == [True, True]
    assert len(list(Path("run/profile").rglob("*.xplane.pb"))) == 1


@pytest.mark.slow
def test_a_second_command_finds_its_programs_in_the_cache():
    Path("c.yaml").write_text(dump_yaml(tiny(PENDULUM)))
    cached = []
    for seed in (0, 1):
        words = ["train", "c.yaml", f"seed={seed}", "--compilation-cache", "cache"]
        subprocess.run([sys.executable, "-m", "fnrl", *words], check=True)
        cached.append(sorted(Path("cache").glob("jit_on_device*-cache")))
    assert cached[0] == cached[1] != []


def test_the_matmul_precision_reaches_a_jax_envs_products():
    env = {"suite": "jax", "factory": f"{__name__}:Mixing"}
    lines = [line for line in products(tiny(env, network={"matmul_precision": "highest"})) if "5x5x" in line]
    assert lines
    assert all("HIGHEST" in line for line in lines)


def test_evaluation_and_a_restart_are_compiled_with_deterministic_kernels_too():
    train(tiny(PENDULUM), out="source")
    settings = {"train.deterministic_kernels": True, "train.init_from": "source"}
    with mock.patch("jax.jit", wraps=jax.jit) as jit:
        train(tiny(PENDULUM), settings)
    asked = {call.args[0].__name__ for call in jit.call_args_list if call.kwargs.get("compiler_options")}
    assert asked == {"_choose", "_play_in_jax", "changed"}


@pytest.mark.parametrize("in_a_job", [False, True])
def test_a_job_keeps_no_cache_by_itself_and_xla_keeps_nothing_in_one(in_a_job):
    with mock.patch("fnrl.cli.compilation_cache.jax") as patched:
        patched.config.values = {"jax_compilation_cache_dir": None}
        keep_compilations(None, False, in_a_job)
    settings = dict(call.args for call in patched.config.update.call_args_list)
    assert ("jax_compilation_cache_dir" in settings) != in_a_job
    assert settings["jax_persistent_cache_enable_xla_caches"] == "none"
