"""Named methods. Each is SAC, TD3 or DQN with the defaults of its authors' code, and no update of its own.

docs/methods.md says where fnrl differs from that code. Schedules are as long as the papers' million steps.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

Defaults = Mapping[str, object]


class Method(NamedTuple):
    """`loop(parallel envs)` gives defaults of the `replay` and `train` sections, by their dotted names."""

    title: str
    family: str
    agent: Defaults
    network: Defaults
    loop: Callable[[int], Defaults] = lambda copies: {}


def _rates(rate: float) -> dict[str, object]:
    return dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), rate)


def _loop(updates_per_step: float, warmup: int, batch_size: int = 256) -> Callable[[int], Defaults]:
    return lambda copies: {
        "train.updates_per_step": updates_per_step,
        "train.warmup": warmup,
        "replay.batch_size": batch_size,
    }


def _fasttd3_loop(copies: int) -> Defaults:
    """Its authors count in steps of all the copies, of which they have 128 or more."""
    return {
        "train.updates_per_step": 2 / copies,
        "train.warmup": 10 * copies,
        "replay.batch_size": 32_768,
        "replay.capacity": 51_200 * copies,
    }


_LOW_TEMPERATURE = {"alpha": 0.01, "target_entropy_per_dimension": -0.5, "alpha_loss_factor": "alpha"}
_SOFT_LOG_STD = {"log_std_min": -10.0, "soft_log_std": True}
_CATEGORICAL = {"critic_head": "categorical", "normalize_rewards": True}
_SIMBA = {
    **_rates(1e-4),
    **_LOW_TEMPERATURE,
    **_SOFT_LOG_STD,
    "gamma": 0.995,
    "normalize_observations": True,
    "actor_first": True,
}

METHODS: dict[str, Method] = {
    "tqc": Method(
        "TQC (Kuznetsov et al., 2020): SAC with truncated quantile critics.",
        "sac",
        {"alpha": 1.0, "critic_head": "quantile", "critics": 5, "critic_loss_weight": 0.2, "actor_q": "mean"},
        {"critic_hidden": (512, 512, 512)},
    ),
    "crossq": Method(
        "CrossQ (Bhatt et al., 2024): SAC with batch renormalisation, and no target networks.",
        "sac",
        {
            **_rates(1e-3),
            "alpha": 1.0,
            "alpha_loss_factor": "alpha",
            "adam_beta1": 0.5,
            "critic_loss_weight": 0.5,
            "target_critic": False,
            "policy_delay": 3,
        },
        {"torso": "batch_renorm", "critic_hidden": (2048, 2048)},
        _loop(1.0, 5_000),
    ),
    "droq": Method(
        "DroQ (Hiraoka et al., 2022): SAC with dropout in its critics, for 20 updates at each env step.",
        "sac",
        {"alpha": 1.0, "actor_q": "mean", "policy_delay": 20},
        {"critic_dropout": 0.01, "critic_layer_norm": True, "init": "xavier"},
        _loop(20.0, 5_000),
    ),
    "simba": Method(
        "Simba (Lee et al., 2024): SAC with residual networks.",
        "sac",
        {**_SIMBA, "actor_weight_decay": 0.01, "critic_weight_decay": 0.01},
        {"torso": "residual", "hidden": (128,), "critic_hidden": (512, 512)},
        _loop(2.0, 5_000),
    ),
    "simbav2": Method(
        "SimbaV2 (Lee et al., 2025): SAC on a hypersphere.",
        "sac",
        {
            **_SIMBA,
            **_CATEGORICAL,
            "return_bound": 5.0,
            "lr_schedule": "linear",
            "lr_schedule_updates": 2_000_000,
            "lr_final_fraction": 0.5,
        },
        {"torso": "hyperspherical", "unit_weights": True, "hidden": (128,), "critic_hidden": (512, 512)},
        _loop(2.0, 5_000),
    ),
    "xqc": Method(
        "XQC (Palenicek et al., 2025): SAC with batch norm and categorical critics.",
        "sac",
        {
            **_LOW_TEMPERATURE,
            **_CATEGORICAL,
            "gamma": 0.995,
            "log_std_min": -10.0,
            "policy_delay": 3,
            "lr_schedule": "linear",
            "lr_schedule_updates": 2_000_000,
            "lr_schedule_counts": "own_steps",
            "lr_final_fraction": 0.1,
        },
        {"torso": "batch_norm", "unit_weights": True, "hidden": (256,) * 4, "critic_hidden": (512,) * 4},
        _loop(2.0, 5_000),
    ),
    "flashsac": Method(
        "FlashSAC (Kim et al., 2026): SAC with residual, categorical critics.",
        "sac",
        {
            **_LOW_TEMPERATURE,
            **_SOFT_LOG_STD,
            **_CATEGORICAL,
            "target_entropy_per_dimension": 0.5 * math.log(2 * math.pi * math.e * 0.15**2),  # a sigma of 0.15
            "return_bound": 5.0,
            "critic_loss_weight": 0.5,
            "tau": 0.01,
            "policy_delay": 2,
            "actor_first": True,
            "noise": "held",
            "lr_schedule": "cosine",
            "lr_schedule_updates": 1_000_000,
            "lr_schedule_counts": "own_steps",
            "lr_final_fraction": 0.5,
        },
        {
            "torso": "residual_batch_norm",
            "unit_weights": True,
            "hidden": (128, 128),
            "critic_hidden": (256, 256),
        },
        _loop(1.0, 10_000, batch_size=512),
    ),
    "fasttd3": Method(
        "FastTD3 (Seo et al., 2025): TD3 with categorical critics, for many parallel environments.",
        "td3",
        {
            "critic_head": "categorical",
            "value_min": -250.0,
            "value_max": 250.0,
            "actor_q": "min",
            "target_actor": False,
            "target_noise": 0.001,
            "tau": 0.1,
            "target_every": 1,
            "actor_weight_decay": 0.1,
            "critic_weight_decay": 0.1,
            "noise_scale_min": 0.001,
            "noise_scale": 0.4,
            "normalize_observations": True,
        },
        {"hidden": (512, 256, 128), "critic_hidden": (1024, 512, 256), "init": "small_actor_head"},
        _fasttd3_loop,
    ),
    "td3bc": Method(
        "TD3+BC (Fujimoto and Gu, 2021): TD3 that stays near its data's actions.",
        "td3",
        {"bc_alpha": 2.5, "normalize_observations": True},
        {},
        lambda copies: {
            "train.offline_updates": 1_000_000,
            "train.steps": 0,
            "train.warmup_actions": "policy",
        },
    ),
    "drqv2": Method(
        "DrQ-v2 (Yarats et al., 2021): TD3 from images, with random shifts and a shared encoder.",
        "td3",
        {
            "actor_lr": 1e-4,
            "critic_lr": 1e-4,
            "tau": 0.01,
            "n_step": 3,
            "policy_delay": 1,
            "actor_q": "min",
            "target_actor": False,
            "random_shift": 4,
            "noise_scale": 1.0,
            "target_noise": 1.0,
            "target_noise_clip": 0.3,
            "smooth_actor": True,
            "noise_decay_updates": 250_000,
        },
        {
            "hidden": (1024, 1024),
            "init": "orthogonal",
            "conv_style": "drq",
            "conv_channels": (32, 32, 32, 32),
            "image_features": 50,
            "shared_encoder": True,
        },
        _loop(0.5, 2_000),
    ),
    # Its rate, its target's period and its timing suit small tasks. The preset rainbow-atari has the paper's.
    "rainbow": Method(
        "Rainbow (Hessel et al., 2018): DQN with six improvements.",
        "dqn",
        {
            "critic_head": "categorical",
            "atoms": 51,
            "value_min": -10.0,
            "value_max": 10.0,
            "double": True,
            "dueling": True,
            "n_step": 3,
            "noisy": True,
            "epsilon_start": 0.0,
            "epsilon_final": 0.0,
            "adam_epsilon": 1.5e-4,
        },
        {"hidden": (128, 128)},
        lambda envs: {
            **_loop(0.25, 1_000, 128)(envs),
            "replay.priority": "per",
            "replay.priority_exponent": 0.5,
        },
    ),
}
