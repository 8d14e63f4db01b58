import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from fnrl.config.yaml_text import dump_yaml
from tests.running import saved, tiny, train
from tests.training.test_programs import PENDULUM, driver_for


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
