"""What is compared with the references."""

from typing import Any, NamedTuple

from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from fnrl.config.sources import load_config
from tests.batches import ACTIONS, CHOICES, MIXED_ACTIONS, OBSERVATIONS, TEAM_ACTIONS, TEAM_OBSERVATIONS


class Case(NamedTuple):
    algorithm: str
    settings: dict[str, Any]
    observations: Any = OBSERVATIONS
    actions: Any = ACTIONS
    batch_size: int = 16


SMALL = {"hidden": (16, 12), "actor_lr": 1e-3, "critic_lr": 2e-3, "tau": 0.05, "gamma": 0.9}
MEMORY = SMALL | {"hidden": (12,), "encoder": (8,), "memory_size": 6, "sequence_length": 3, "burn_in": 2}
DECAY = {"actor_weight_decay": 0.02, "critic_weight_decay": 0.05, "max_grad_norm": 0.3}
SCHEDULE = {"lr_schedule_updates": 15, "lr_final_fraction": 0.2}
ROLLOUT = {
    "hidden": (16, 12),
    "rollout_length": 10,
    "epochs": 2,
    "minibatch_size": 32,
    "entropy_weight": 0.01,
}


def team(algorithm, settings, actions=TEAM_ACTIONS):
    return Case(algorithm, settings, TEAM_OBSERVATIONS, actions)


def preset(name, observations, actions):
    config = load_config(name)
    settings = config.agent.plain() | config.network.plain()
    settings = {
        key: value for key, value in settings.items() if {f"agent.{key}", f"network.{key}"} & config.given
    }
    return Case(
        settings.pop("name"),
        settings,
        observations,
        actions,
        1 if config.on_policy else config.replay.batch_size,
    )


PENDULUM = Box(-8, 8, (3,)), Box(-2, 2, (1,))
ADVERSARY = {"adversary_0": Box(-9, 9, (8,)), "agent_0": Box(-9, 9, (10,)), "agent_1": Box(-9, 9, (10,))}

CASES = {
    "DDPG": Case("ddpg", SMALL),
    "DDPG: coupled decay, clipping, late action, hard targets": Case(
        "ddpg",
        SMALL | DECAY | {"weight_decay_mode": "coupled", "action_layer": 1, "tau": 1, "target_every": 7},
    ),
    "DDPG: discrete": Case(
        "ddpg", SMALL | {"gumbel_temperature": 0.7, "pre_tanh_penalty": 0.01}, actions=CHOICES
    ),
    "TD3": Case("td3", SMALL),
    "TD3: 3 critics, delay 3, LayerNorm, 3-step, cosine schedule": Case(
        "td3",
        SMALL
        | SCHEDULE
        | {"critics": 3, "policy_delay": 3, "layer_norm": True, "n_step": 3, "lr_schedule": "cosine"},
    ),
    "SAC": Case("sac", SMALL | {"alpha_lr": 3e-3}),
    "SAC: AdamW, clipping, normalised, 4-step, linear schedule": Case(
        "sac",
        SMALL
        | DECAY
        | SCHEDULE
        | {"normalize_observations": True, "n_step": 4, "lr_schedule": "linear"}
        | {
            "reward_scale": 3,
            "target_entropy": -0.5,
            "adam_epsilon": 1e-5,
            "critic_hidden": (9,),
            "activation": "elu",
        },
    ),
    "SAC: fixed alpha, 1 critic, hard targets": Case(
        "sac", SMALL | {"tune_alpha": False, "critics": 1, "tau": 1, "target_every": 10, "activation": "silu"}
    ),
    "SAC: deterministic": Case("sac", SMALL | {"deterministic": True}),
    "SAC: discrete": Case("sac", SMALL, actions=CHOICES),
    "DDPG: RNN": Case("ddpg", MEMORY | {"memory": "rnn", "action_layer": 0, "n_step": 2}),
    "DDPG: GRU": Case("ddpg", MEMORY | {"memory": "gru", "previous_reward": True, "reward_scale": 2}),
    "DDPG: LSTM": Case("ddpg", MEMORY | {"memory": "lstm", "bypass": False, "layer_norm": True}),
    # With the default alpha this actor's first loss cancels to 0.001, whose relative error says nothing.
    "SAC: RNN": Case("sac", MEMORY | {"memory": "rnn", "previous_action": False, "burn_in": 0, "alpha": 0.5}),
    "SAC: GRU": Case("sac", MEMORY | {"memory": "gru", "n_step": 3}),
    "SAC: LSTM": Case("sac", MEMORY | {"memory": "lstm", "previous_reward": True, "action_layer": 0}),
    "MADDPG": team("maddpg", SMALL | {"max_grad_norm": 0.3}),
    "MADDPG: mixed actions, others from their policies": team(
        "maddpg", SMALL | {"other_actions": "policy"}, MIXED_ACTIONS
    ),
    "MATD3": team("matd3", SMALL | {"n_step": 2, "pre_tanh_penalty": 0.01}),
    "MASAC": team("masac", SMALL),
    "MASAC: mixed actions, others from their policies": team(
        "masac", SMALL | {"other_actions": "policy"}, MIXED_ACTIONS
    ),
    "MADDPG: GRU": team(
        "maddpg", MEMORY | {"memory": "gru", "other_actions": "policy", "previous_reward": True}
    ),
    "PPO": Case("ppo", ROLLOUT, batch_size=7),
    "PPO: discrete": Case(
        "ppo",
        ROLLOUT | SCHEDULE | {"lr_schedule": "linear", "clip_range": 0.002},
        actions=CHOICES,
        batch_size=7,
    ),
    "classic-ddpg": preset("classic-ddpg", *PENDULUM),
    "classic-actor-critic": preset("classic-actor-critic", Box(-5, 5, (4,)), Discrete(2)),
    "classic-maddpg": preset("classic-maddpg", ADVERSARY, dict.fromkeys(ADVERSARY, Box(0, 1, (5,)))),
    "classic-sac": preset("classic-sac", *PENDULUM),
    "classic-ddpg-rnn": preset("classic-ddpg-rnn", *PENDULUM),
}

BLOCKS = SMALL | {"hidden": (8, 8)}
ATOMS = {"atoms": 11, "lr_schedule_updates": 15}
# The named methods, shrunk, and the parts that none of them uses.
METHOD_CASES = {
    "TQC": Case("tqc", SMALL | {"critics": 3, "quantiles": 5, "dropped_quantiles": 1}),
    "CrossQ": Case(
        "crossq",
        {key: SMALL[key] for key in SMALL if key != "tau"} | {"renorm_warmup": 5, "batch_norm_momentum": 0.9},
    ),
    "DroQ": Case("droq", SMALL | {"critic_dropout": 0.2, "policy_delay": 3}),
    "REDQ": Case("sac", SMALL | {"critics": 5, "target_q": "subset", "actor_q": "mean", "adam_beta2": 0.95}),
    "Simba": Case("simba", BLOCKS),
    "SimbaV2": Case("simbav2", BLOCKS | ATOMS | {"return_bound": 2}),
    "XQC": Case("xqc", SMALL | ATOMS),
    "FlashSAC": Case("flashsac", BLOCKS | ATOMS | {"n_step": 2}),
    "FastTD3": Case("fasttd3", SMALL | {"atoms": 11, "value_min": -1, "value_max": 3, "target_noise": 0.1}),
    "SAC: the critics' mean, no targets": Case(
        "sac", {"hidden": (16, 12), "target_q": "mean", "target_critic": False}
    ),
    "TD3: a mixture of categorical critics with batch norm, unit weights": Case(
        "td3",
        SMALL
        | {"critic_head": "categorical", "atoms": 7, "target_q": "mean"}
        # Over a symmetric range the first mean Q cancels to nearly 0, where a relative error is rounding.
        | {"value_min": -1, "value_max": 3}
        | {"critic_torso": "batch_norm", "unit_weights": True},
    ),
}

REBRAC = {"bc_alpha": 1, "actor_bc_weight": 0.3, "critic_bc_weight": 0.2, "actor_q": "min"}
# Each but the last has prioritised replay's weights.
DATA_CASES = {
    "TD3+BC": Case("td3bc", SMALL),
    "ReBRAC": Case("td3bc", SMALL | REBRAC | {"normalize_observations": False}),
    "ReBRAC: 3-step returns": Case("td3bc", SMALL | REBRAC | {"n_step": 3}),
    "TD3: LAP's Huber loss": Case("td3", SMALL | {"huber_loss": True}),
    "DrQ-v2": Case(
        "drqv2",
        SMALL | {"conv_channels": (4, 3), "image_features": 5, "random_shift": 2, "noise_decay_updates": 15},
        Box(0, 255, (2, 11, 12), "uint8"),
        batch_size=6,
    ),
}

RECURRENT = ROLLOUT | {"hidden": (12,), "encoder": (8,), "memory_size": 6, "sequence_length": 5}
RECURRENT |= {"minibatch_size": 20}
STATE = Box(-10, 10, (4,))
PARTS = Dict(move=ACTIONS, pick=CHOICES, switches=MultiDiscrete([2, 3]))


def masked(choices):
    return Dict(action_mask=MultiBinary(choices), seen=OBSERVATIONS)


CHOICE_CASES = {
    "PPO: GRU": Case("ppo", RECURRENT | {"memory": "gru", "previous_reward": True}, batch_size=7),
    "PPO: LSTM, masks": Case("ppo", RECURRENT | {"memory": "lstm"}, masked(4), CHOICES, 7),
    "PPO: a mixed Dict action, masks, value clipping, target KL": Case(
        "ppo", ROLLOUT | {"value_clip": 0.002, "target_kl": 2e-6}, masked(9), PARTS, 7
    ),
    "MAPPO: unequal and leaving agents": Case(
        "mappo", ROLLOUT | {"share_parameters": False}, TEAM_OBSERVATIONS, MIXED_ACTIONS, 9
    ),
    "MAPPO: shared, RNN, masks": Case(
        "mappo",
        RECURRENT | {"memory": "rnn"},
        dict.fromkeys("ab", masked(4)),
        dict.fromkeys("ab", CHOICES),
        4,
    ),
    "MAPPO: the env's state": Case(
        "mappo",
        ROLLOUT | {"critic_input": "state", "state_space": STATE},
        dict.fromkeys("ab", OBSERVATIONS),
        dict.fromkeys("ab", ACTIONS),
        4,
    ),
    "IPPO: shared": Case("ippo", ROLLOUT, dict.fromkeys("ab", masked(4)), dict.fromkeys("ab", CHOICES), 4),
    "IPPO: unequal and leaving agents, GRU": Case(
        "ippo", RECURRENT | {"memory": "gru", "share_parameters": False}, TEAM_OBSERVATIONS, MIXED_ACTIONS, 9
    ),
    "SAC: masks": Case("sac", SMALL, masked(4), CHOICES),
    "SAC: a mixed Dict action, masks": Case("sac", SMALL, masked(9), PARTS),
}
