"""Each config key changes something. A new key fails here until it is given a row."""

import re

import jax
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

from fnrl.agents.config import AGENT_CONFIGS
from fnrl.config.schema import SECTIONS
from fnrl.config.sources import load_config
from fnrl.core.trees import named_leaves
from fnrl.runs.plan import Plan
from tests import own_code
from tests.running import ROOT, tiny

MEMORY = {"network.memory": "gru"}
SCHEDULE = {"agent.lr_schedule": "linear", "agent.lr_schedule_updates": 5}
CHOICES, PICTURE = {"env.id": "CartPole-v1"}, {"env.factory": "tests.toy_envs:Picture"}
TEAM = {"agent.name": "maddpg", "env": {"suite": "builtin", "id": "simple_spread-v4"}}
SAC, PPO, TD3 = ({"agent.name": name} for name in ("sac", "ppo", "td3"))
CUSTOM = {"agent": {"name": "custom", "factory": "examples.tqc:tqc"}, "network": None}

# key: (another value, the settings under which it matters)
STATIC = {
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
    "agent.target_every": (3, {}),
    "agent.n_step": (2, {}),
    "agent.sequence_length": (3, MEMORY),
    "agent.burn_in": (3, MEMORY),
    "agent.policy_delay": (3, {}),
    "agent.noise": ("ou", {}),
    "agent.action_output": ("softmax", {}),
    "agent.tune_alpha": (False, SAC),
    "agent.tanh_epsilon": (1e-6, SAC),
    "agent.deterministic": (True, SAC),
    "agent.critic_input": ("state", TEAM),
    "agent.other_actions": ("policy", TEAM),
    "agent.share_parameters": (True, TEAM),
    "agent.rollout_length": (100, PPO),
    "agent.epochs": (2, PPO),
    "agent.minibatch_size": (8, PPO),
    "agent.normalize_advantages": (False, PPO),
    "agent.optimizer": ("optax:sgd", {}),
    "agent.critic_loss": (lambda terms: 2 * terms.loss, {}),
    "agent.actor_loss": (lambda terms: 2 * terms.loss, {}),
    "agent.extra": ({"weight": 1}, {}),
    "agent.factory": ("fnrl:ddpg", CUSTOM),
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
}
# Numbers are leaves of the state. Between them, these programs must read every one.
READERS = [
    TD3 | SCHEDULE | {"agent.noise": "ou", "agent.max_grad_norm": 1},
    CHOICES,
    SAC | {"agent.target_entropy": 0},
    PPO,
]
# These concern the outer loop, where the named test sets each and checks what it does.
OUTER = {
    "envs/test_users_envs.py": ["env.workers"],
    "runs/test_own_code.py": ["agent.on_policy"],
    "training/test_accelerator_settings.py": ["train.deterministic_kernels", "log.profile_at"],
    "runs/test_policy.py": ["eval.episodes", "eval.max_steps"],
    "runs/test_resume.py": [
        *("replay.save", "train.checkpoint_every", "train.keep_checkpoints", "train.init_from"),
        *("eval.every", "log.every", "log.tensorboard"),
    ],
}


def plan_of(overrides):
    return Plan(load_config(tiny({"id": "Pendulum-v1"}, overrides.get("agent.name", "ddpg")), overrides))


def whole_program(plan):
    """From the seed and the numbers to the state after one update, without what that does not depend on."""

    def program(keys, numbers):
        observation = jax.tree.map(
            lambda x: np.stack([x] * plan.iteration.copies), plan.task.example_observation
        )
        state = plan.iteration.learn(plan.iteration.start(keys, numbers, {}, observation, False), 1)
        return state._replace(agent=state.agent._replace(hyper=None))

    return jax.make_jaxpr(program)(np.zeros((6, 2), np.uint32), plan.config.agent.numbers())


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


def test_every_other_key_is_a_number_that_a_program_reads_or_has_its_own_test():
    covered = set(STATIC)
    for plan in map(plan_of, READERS):
        jaxpr = whole_program(plan).jaxpr
        used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][1:]
        covered |= {
            f"agent.{name}"
            for name, read in zip(named_leaves(plan.config.agent.numbers()), used, strict=True)
            if read
        }
    for file, keys in OUTER.items():
        covered |= {key for key in keys if f'"{key}"' in (ROOT / "tests" / file).read_text()}
    kinds = [*SECTIONS.items(), *(("agent", kind) for kind in AGENT_CONFIGS.values())]
    assert covered == {f"{section}.{name}" for section, kind in kinds for name in kind.model_fields}
