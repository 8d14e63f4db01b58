"""Each config key changes something. A new key fails here until it is given a row."""

import re
from unittest import mock

import jax
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

import fnrl
from fnrl.algorithms.registry import FAMILIES
from fnrl.backend.compiling import compile_together
from fnrl.config.schema import SECTIONS
from fnrl.config.sources import load_config
from fnrl.core.trees import named_leaves
from fnrl.runs.plan import Plan
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.policy_file import read_description
from tests import own_code
from tests.edge_envs import reach
from tests.running import rows, tiny, train

MEMORY = {"network.memory": "gru"}
SCHEDULE = {"agent.lr_schedule": "linear", "agent.lr_schedule_updates": 5}
CHOICES, PICTURE = {"env.id": "CartPole-v1"}, {"env.factory": "tests.toy_envs:Picture"}
TEAM = {"agent.name": "maddpg", "env": {"suite": "builtin", "id": "simple_spread-v4"}}
QUANTILE, ATOMS = {"agent.critic_head": "quantile"}, {"agent.critic_head": "categorical"}
RENORM = {"network.torso": "batch_renorm"}
SAC, PPO, TD3 = ({"agent.name": name} for name in ("sac", "ppo", "td3"))
DQN = CHOICES | {"agent.name": "dqn"}
FILM = {"env.factory": "tests.goal_envs:Film", "network.conv_channels": [2]}
QMIX = TEAM | {"agent.name": "qmix", "env.kwargs.continuous_actions": False}
HER = {"env.suite": "builtin", "env.id": "Reach-v0", "replay.hindsight": "future"}
PER = {"replay.priority": "per"}
DECAY = {"agent.noise_decay_updates": 5}
CUSTOM = {"agent": {"name": "custom", "factory": "examples.tqc:tqc"}, "network": None}
ROLLOUTS = {"agent": {"name": "custom", "factory": "fnrl:ddpg", "kwargs": {"n_step": 2}}, "network": None}

# key: (another value, the settings under which it matters)
STATIC = {
    "agent.wrapper": ("examples.curiosity:curious", {}),
    "agent.reset_every": (7, {}),
    "agent.reset_networks": (["critic"], {"agent.reset_every": 7}),
    "env.keep_info": (["cost"], {"env.wrappers": ["examples.envs:TorqueCost"]}),
    "agent.box_policy": ("tanh", PPO),
    "agent.shards": (2, PPO | {"env.count": 2}),
    "env.suite": ("builtin", {}),
    "env.id": ("MountainCarContinuous-v0", {}),
    "env.factory": ("tests.toy_envs:Walk", {}),
    "env.kwargs": ({"width": 2}, {"env.factory": "tests.toy_envs:Counting"}),
    "env.wrappers": ([{"name": "fnrl.envs.wrappers:select_observation", "kwargs": {"indices": [2]}}], {}),
    "env.count": (2, {}),
    "env.action_bounds": ([-2, 2], {"env.factory": "tests.toy_envs:unbounded", "env.action_bounds": [-1, 1]}),
    "agent.name": ("sac", {}),
    "agent.weight_decay_mode": ("coupled", {}),
    "agent.lr_schedule": ("cosine", SCHEDULE),
    "agent.lr_schedule_updates": (6, SCHEDULE),
    "agent.normalize_observations": (True, {}),
    "agent.critics": (3, {}),
    "agent.normalize_rewards": (True, {}),
    "agent.adam_beta1": (0.5, {}),
    "agent.adam_beta2": (0.5, {}),
    "agent.lr_schedule_counts": ("own_steps", TD3 | SCHEDULE),
    "agent.critic_head": ("quantile", {}),
    "agent.quantiles": (5, QUANTILE),
    "agent.dropped_quantiles": (5, QUANTILE),
    "agent.atoms": (5, ATOMS),
    "agent.value_min": (-1, ATOMS),
    "agent.value_max": (1, ATOMS),
    "agent.target_q": ("mean", TD3),
    "agent.subset_size": (1, TD3 | {"agent.target_q": "subset"}),
    "agent.actor_q": ("min", TD3),
    "agent.target_critic": (False, {}),
    "agent.target_actor": (False, {}),
    "agent.actor_first": (True, {}),
    "agent.alpha_loss_factor": ("alpha", SAC),
    "agent.target_entropy_per_dimension": (-0.5, SAC),
    "agent.log_std_min": (-5, SAC),
    "agent.log_std_max": (1, SAC),
    "agent.soft_log_std": (True, SAC),
    "agent.target_every": (3, {}),
    "agent.n_step": (2, {}),
    "agent.sequence_length": (3, MEMORY),
    "agent.burn_in": (3, MEMORY),
    "agent.policy_delay": (3, {}),
    "agent.noise": ("ou", {}),
    "agent.action_output": ("softmax", {}),
    "agent.tune_alpha": (False, SAC),
    "agent.clip_mean": (2, SAC),
    "agent.tanh_epsilon": (1e-6, SAC),
    "agent.deterministic": (True, SAC),
    "agent.critic_input": ("state", TEAM),
    "agent.other_actions": ("policy", TEAM),
    "agent.share_parameters": (True, TEAM),
    "agent.rollout_length": (100, PPO),
    "agent.double": (True, DQN),
    "agent.dueling": (True, DQN),
    "agent.epsilon_decay_updates": (5, DQN),
    "agent.noisy": (True, DQN),
    "agent.munchausen": (True, DQN),
    "agent.mixer_input": ("observations", QMIX),
    "agent.mixer_size": (3, QMIX),
    "agent.hypernetwork_size": (3, QMIX),
    "network.conv_dense": (3, FILM),
    "network.grid_images": (False, {"env.factory": "tests.runs.test_value_methods:grid_env"}),
    "agent.epochs": (2, PPO),
    "agent.minibatch_size": (8, PPO),
    "agent.minibatches": (2, PPO),
    "agent.normalize_advantages": (False, PPO),
    "agent.optimizer": ("optax:sgd", {}),
    "agent.critic_loss": (lambda terms: 2 * terms.loss, {}),
    "agent.actor_loss": (lambda terms: 2 * terms.loss, {}),
    "agent.extra": ({"weight": 1}, {}),
    "agent.factory": ("fnrl:ddpg", CUSTOM),
    "agent.on_policy": (True, ROLLOUTS),
    "agent.kwargs": ({"atoms": 3}, CUSTOM),
    "network.actor": (own_code.linen, {}),
    "network.critic": (own_code.linen, {}),
    "network.compute_dtype": ("bfloat16", {}),
    "network.matmul_precision": ("highest", {}),
    "train.data_parallel": (2, {"env.suite": "builtin", "env.count": 2}),
    "network.hidden": ([9], {}),
    "network.critic_hidden": ([9], {}),
    "network.activation": ("elu", {}),
    "network.layer_norm": (True, {}),
    "network.critic_layer_norm": (True, {}),
    "network.torso": ("residual", {}),
    "network.critic_torso": ("residual", {}),
    "network.critic_dropout": (0.1, {}),
    "network.batch_norm_momentum": (0.5, RENORM),
    "network.renorm_warmup": (5, RENORM),
    "network.unit_weights": (True, {}),
    "network.init": ("small_head", {}),
    "network.action_layer": (1, {}),
    "network.conv_channels": ([2], PICTURE),
    "network.memory": ("rnn", MEMORY),
    "network.memory_size": (5, MEMORY),
    "network.encoder": ([5], MEMORY),
    "network.encoder_activation": (False, MEMORY),
    "network.bypass": (False, MEMORY),
    "network.previous_action": (False, MEMORY),
    "network.previous_reward": (True, MEMORY),
    "replay.capacity": (99, {}),
    "replay.batch_size": (5, {}),
    "train.steps": (99, {}),
    "train.warmup": (5, {}),
    "train.updates_per_step": (0.5, {}),
    "train.update_every": (4, {}),
    "train.warmup_actions": ("policy", {}),
    "env.action_masks": (False, {"env.id": "Taxi-v4"}),
    "agent.normalize_values": (True, PPO),
    "env.pixels": (9, FILM),
    "env.frame_stack": (2, {}),
    "env.critic_only": (["secret"], FILM),
    "agent.huber_loss": (True, {}),
    "agent.random_shift": (1, FILM),
    "agent.smooth_actor": (True, {}),
    "agent.noise_decay_updates": (6, DECAY),
    "agent.noise_final_fraction": (0.5, DECAY),
    "network.conv_style": ("drq", FILM),
    "network.image_features": (3, FILM),
    "network.shared_encoder": (True, FILM),
    "replay.hindsight": ("final", HER),
    "replay.hindsight_fraction": (0.5, HER),
    "replay.success_reward": (0, HER),
    "replay.priority": ("lap", PER),
    "replay.priority_exponent": (0.5, PER),
    "replay.importance_exponent": (0.5, PER),
    "replay.importance_updates": (5, PER),
}
# Numbers are leaves of the state. Between them, these programs must read every one.
READERS = [
    TD3 | SCHEDULE | {"agent.noise": "ou", "agent.max_grad_norm": 1},
    CHOICES,
    DQN | {"agent.munchausen": True},
    CHOICES | {"agent.name": "pqn", "env.count": 1},
    PPO | FILM | {"network.shared_encoder": True},
    SAC | {"agent.target_entropy": 0},
    PPO | {"agent.value_clip": 1, "agent.target_kl": 1, "agent.adaptive_kl": 1},
    {"agent.name": "flashsac"},
    {"agent.name": "fasttd3"},
    TD3 | {"agent.bc_alpha": 1, "agent.actor_bc_weight": 1, "agent.critic_bc_weight": 1},
]
# These concern the outer loop. Each must change what a run does or leaves behind.
OUTER = {
    "env.workers": (1, {"env.kwargs": {"pay_process_id": True}}),
    "env.action_repeat": (2, {}),
    "env.score": ("wrapped", {"env.wrappers": ["gymnasium.wrappers:NormalizeReward"]}),
    "env.seed_argument": (True, {"env.factory": lambda seed=None: reach(2 if seed is None else 3)}),
    "env.trial": (False, {"env.wrappers": ["gymnasium.wrappers:NormalizeObservation"]}),
    "train.checkpoint_minutes": (1e-9, {"log.every": 5}),
    "replay.save": (False, {}),
    "replay.data": ("data", {}),
    "replay.data_fraction": (0.25, {"replay.data": "data"}),
    "train.offline_updates": (3, {"replay.data": "data"}),
    "train.checkpoint_every": (7, {}),
    "train.keep_checkpoints": (1, {"train.checkpoint_every": 7}),
    "train.init_from": ("source", {}),
    "eval.every": (7, {}),
    "eval.episodes": (2, {"log.info": ["drift"]}),
    "eval.max_steps": (2, {}),
    "eval.env": ({"kwargs": {"pay": 2}}, {}),
    "eval.on_training_env": (True, {"eval.every": 5}),
    "eval.best_by": ("eval_success", {}),
    "log.every": (7, {}),
    "log.info": (["time"], {}),
    "log.tensorboard": (True, {}),
    "log.profile_at": (0, {}),
}


def plan_of(overrides):
    config = tiny({"id": "Pendulum-v1"}, overrides.get("agent.name", "ddpg"))
    if overrides.get("agent.on_policy"):
        del config["replay"], config["train"]["warmup"]
    return Plan(load_config(config, overrides))


def whole_program(plan):
    """From the seed and the numbers to the state after one update, without what that does not depend on."""

    def program(keys, numbers):
        observation = jax.tree.map(
            lambda x: np.stack([x] * plan.iteration.copies), plan.task.example_observation
        )
        state = plan.iteration.start(keys, numbers, {}, observation, False)
        agent, _ = plan.iteration.agent.observe_rewards(state.agent, state.returns, 1.0, False)
        state = plan.iteration.learn(state._replace(agent=agent), 1)
        return state._replace(agent=state.agent._replace(hyper=None))

    return jax.make_jaxpr(program)(np.zeros(2, np.uint32), plan.config.agent.numbers())


FINGERPRINTS = {}


def fingerprint(overrides):
    if repr(overrides) not in FINGERPRINTS:
        plan = plan_of(overrides)
        program = whole_program(plan)
        bounds = getattr(getattr(plan.task, "actions", None), "space", None)
        text = re.sub(r"0x[0-9a-f]+", "", f"{program} {program.consts} {bounds}")
        FINGERPRINTS[repr(overrides)] = (text, plan.schedule, plan.iterations, type(plan.envs.first))
    return FINGERPRINTS[repr(overrides)]


def test_the_fingerprint_is_the_same_when_nothing_changes():
    assert fingerprint({}) == fingerprint({"log.every": 5})


@pytest.mark.parametrize("key", STATIC)
def test_a_static_key_changes_the_program(key):
    value, context = STATIC[key]
    assert fingerprint(context) != fingerprint(context | {key: value})


def what_a_run_leaves(overrides, out):
    config = tiny({"factory": "tests.edge_envs:reach"}, train={"steps": 21})
    result = train(config, overrides, out)
    files = {path.relative_to(out).parts[:2] for path in result.out.rglob("*")}
    best = read_description(result.out / "policies/best-seed0.safetensors")["score"]
    return files, rows(out), Checkpoints(result.out).newest().progress.replay_saved, best


def test_two_equal_runs_leave_the_same():
    assert what_a_run_leaves({}, "first") == what_a_run_leaves({}, "second")


@pytest.mark.parametrize("key", OUTER)
def test_a_key_of_the_outer_loop_changes_what_a_run_leaves(key):
    value, context = OUTER[key]
    if key == "train.init_from":
        what_a_run_leaves({}, value)
    if "replay.data" in (key, *context):
        what_a_run_leaves({}, "source")
        fnrl.record("source", episodes=2, out="data")
    assert what_a_run_leaves(context, "without") != what_a_run_leaves(context | {key: value}, "with")


def test_deterministic_kernels_reach_the_compiler():
    def asked_for(value):
        with mock.patch("fnrl.training.host_driver.compile_together", wraps=compile_together) as compiling:
            what_a_run_leaves({"train.deterministic_kernels": value}, str(value))
        return compiling.call_args.args[-1]

    assert [asked_for(False), asked_for(True)] == [False, True]


def test_every_other_key_is_a_number_that_a_program_reads():
    covered = {*STATIC, *OUTER, "train.deterministic_kernels", "log.wandb"}  # test_tracking.py has the last
    covered |= {"train.callbacks", "eval.envs", "log.info_sums", "log.diagnostics"}  # test_research.py
    covered |= {"env.team", "agent.noisy_sigma"}  # the two test_value_methods.py
    covered |= {"env.stagger", "env.randomize"}  # test_robots.py and test_playground.py
    for plan in map(plan_of, READERS):
        jaxpr = whole_program(plan).jaxpr
        used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][1:]
        covered |= {
            f"agent.{name}"
            for name, read in zip(named_leaves(plan.config.agent.numbers()), used, strict=True)
            if read
        }
    kinds = [*SECTIONS.items(), *(("agent", entry.config) for entry in FAMILIES.values())]
    assert covered == {f"{section}.{name}" for section, kind in kinds for name in kind.model_fields}
