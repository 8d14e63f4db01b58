"""Puts two faults of each system into a copy of fnrl, one at a time. The test meant for each must fail."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.marks import slow_unless
from tests.running import ROOT

FAULTS = {
    "1: no terminal mask": (
        "algorithms/common/windows.py",
        'jnp.where(terminated, 0, hyper["gamma"])',
        'jnp.full_like(reward, hyper["gamma"])',
        "test_1_ddpg.py::test_q_is_1_where_every_step_terminates_and_10_where_episodes_are_only_truncated[ddpg]",
    ),
    "1: the target is not detached": (
        "algorithms/td3.py",
        "jax.lax.stop_gradient(target)",
        "target",
        "test_1_ddpg.py::test_the_critic_loss_has_no_gradient_for_the_actor_or_the_targets",
    ),
    "2: stale predictions": (
        "algorithms/common/minibatches.py",
        "    def step(state: Tree, minibatch",
        "    apply = lambda p, x, f=apply, old=params: f(p, x) + jax.lax.stop_gradient(f(old, x) - f(p, x))\n"
        "    def step(state: Tree, minibatch",
        "test_2_actor_critic.py::test_each_minibatch_uses_the_parameters_left_by_the_one_before",
    ),
    "2: int(N / 32) + 1 minibatches": (
        "algorithms/common/minibatches.py",
        "padding = -rows % size",
        "padding = size - rows % size",
        "test_2_actor_critic.py::test_each_sample_is_used_once_and_padding_weighs_nothing[64-sizes4]",
    ),
    "3: agent 0's done masks everyone": (
        "agents/multi_agent/batches.py",
        "take(returns, members)",
        "take(returns, members)._replace(discount=returns.discount[..., :1].repeat(group.size, -1))",
        "test_3_maddpg.py::test_only_the_ended_agents_target_is_its_reward",
    ),
    "3: the actor loss also moves the critic": (
        "algorithms/td3.py",
        "    def moved(",
        "    def of_critic(critic, parts, state, *rest):\n"
        "        return actor_loss(state.actor, parts, state._replace(critic=critic), *rest)\n"
        "    state, _ = step_critic(of_critic, td3, state, batch, noise, keys)\n"
        "    def moved(",
        "test_3_maddpg.py::test_the_actor_loss_does_not_move_the_critic",
    ),
    "4: Q is detached in the actor's loss": (
        "algorithms/sac.py",
        "log_prob - q + penalty",
        "log_prob - jax.lax.stop_gradient(q) + penalty",
        "test_4_sac.py::test_the_mean_action_climbs_q_to_its_peak",
    ),
    "4: an epsilon in the tanh correction": (
        "algorithms/common/distributions.py",
        "2 * (math.log(2) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))",
        "jnp.log(1 - jnp.tanh(pre_tanh) ** 2 + 1e-6)",
        "test_4_sac.py::test_the_tanh_correction_has_no_epsilon",
    ),
    "5: training uses single transitions": (
        "algorithms/common/batch.py",
        "jnp.concatenate([jnp.ones_like(ended[:1]), ended[:-1]])",
        "jnp.ones_like(ended)",
        "test_5_recurrent_ddpg.py::test_the_gradient_reaches_the_cues_step_but_not_an_earlier_episode",
    ),
    "5: actions are clipped to low[0], high[0] and never rescaled": (
        "spaces/actions.py",
        "return scaled.reshape(",
        "return jnp.clip(action, low[0], high[0]).reshape(",
        "test_5_recurrent_ddpg.py::test_every_dimension_reaches_both_of_its_own_bounds",
    ),
}


@pytest.mark.parametrize(
    "name", slow_unless(["1: no terminal mask", "3: agent 0's done masks everyone"], FAULTS)
)
def test_the_fault_is_caught(name, tmp_path):
    file, right, wrong, test = FAULTS[name]
    for folder in ("fnrl", "tests", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    source = tmp_path / "fnrl" / file
    assert source.read_text().count(right) == 1, "the fault has lost its place in the source"
    source.write_text(source.read_text().replace(right, wrong))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", f"tests/systems/{test}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "400"})
    assert "1 failed" in done.stdout, done.stdout
    verdict = next(line for line in done.stdout.splitlines() if line.startswith("FAILED"))
    assert "assert" in verdict.partition(" - ")[2].lower(), "it must fail on a value, not crash"
