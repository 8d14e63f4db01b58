"""Puts two faults of each system into a copy of fnrl, one at a time. The test meant for each must fail."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.running import ROOT

FAULTS = {
    "1: no terminal mask": (
        "agents/experience.py",
        'jnp.where(terminated, 0, hyper["gamma"])',
        'jnp.full_like(reward, hyper["gamma"])',
        "test_1_ddpg.py::test_q_is_1_where_every_step_terminates_and_10_where_episodes_are_only_truncated[ddpg]",
    ),
    "1: the target is not detached": (
        "core/losses.py",
        "jax.lax.stop_gradient(reward + discount * next_value)",
        "(reward + discount * next_value)",
        "test_1_ddpg.py::test_the_critic_loss_has_no_gradient_for_the_actor_or_the_targets",
    ),
    "2: stale predictions": (
        "agents/minibatches.py",
        "    def step(state: tuple[Tree, Tree], minibatch",
        "    apply = lambda p, x, f=apply, old=params: f(p, x) + jax.lax.stop_gradient(f(old, x) - f(p, x))\n"
        "    def step(state: tuple[Tree, Tree], minibatch",
        "test_2_actor_critic.py::test_each_minibatch_uses_the_parameters_left_by_the_one_before",
    ),
    "2: int(N / 32) + 1 minibatches": (
        "agents/minibatches.py",
        "padding = -rows % size",
        "padding = size - rows % size",
        "test_2_actor_critic.py::test_each_sample_is_used_once_and_padding_weighs_nothing[64-sizes4]",
    ),
    "3: agent 0's done masks everyone": (
        "agents/team.py",
        "        return Returns(reward, discount, weight, row)",
        "        return Returns(reward, returns.discount[..., :1], weight, row)",
        "test_3_maddpg.py::test_only_the_ended_agents_target_is_its_reward",
    ),
    "3: the actor loss also moves the critic": (
        "agents/td3.py",
        "        state = state._replace(actor=actor, actor_optimizer=moments)\n",
        "        own = self._squash(state.hyper, self.actor_now(state.actor, batch.actor), noise.actor)\n"
        "        loss = lambda critic: (-self.q_now(critic, batch, own).mean(), {})\n"
        "        state, _ = descend(self.config, 'critic', state, loss)\n"
        "        state = state._replace(actor=actor, actor_optimizer=moments)\n",
        "test_3_maddpg.py::test_the_actor_loss_does_not_move_the_critic",
    ),
    "4: Q is detached in the actor's loss": (
        "agents/sac.py",
        "self.q_now(state.critic, batch, action)",
        "jax.lax.stop_gradient(self.q_now(state.critic, batch, action))",
        "test_4_sac.py::test_the_mean_action_climbs_q_to_its_peak",
    ),
    "4: an epsilon in the tanh correction": (
        "agents/parts/distributions.py",
        "2 * (math.log(2) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))",
        "jnp.log(1 - jnp.tanh(pre_tanh) ** 2 + 1e-6)",
        "test_4_sac.py::test_the_tanh_correction_has_no_epsilon",
    ),
    "5: training uses single transitions": (
        "agents/experience.py",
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


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_has_exactly_one_place(name):
    assert (ROOT / "fnrl" / FAULTS[name][0]).read_text().count(FAULTS[name][1]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name, tmp_path):
    file, right, wrong, test = FAULTS[name]
    for folder in ("fnrl", "tests", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    source = tmp_path / "fnrl" / file
    source.write_text(source.read_text().replace(right, wrong))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", f"tests/systems/{test}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "400"})
    assert "1 failed" in done.stdout, done.stdout
    verdict = next(line for line in done.stdout.splitlines() if line.startswith("FAILED"))
    assert "assert" in verdict.partition(" - ")[2].lower(), "it must fail on a value, not crash"
