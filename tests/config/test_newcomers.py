"""What someone who comes from another library types."""

import re
from pathlib import Path

import gymnasium
import pytest

import fnrl
from fnrl.config.schema import SECTIONS, _keys_of
from fnrl.config.sources import load_config
from fnrl.settings.foreign import FOREIGN_KEYS, FOREIGN_VALUES
from tests.batches import ACTIONS, OBSERVATIONS
from tests.running import rows, tiny, train


def test_every_hint_names_keys_that_exist():
    keys = {f"{section}.{name}" for section in SECTIONS for name in _keys_of(section)}
    hints = " ".join([*FOREIGN_KEYS.values(), *FOREIGN_VALUES.values()])
    assert set(re.findall(r"`(?!fnrl\.)(\w+\.\w+)", hints)) <= keys


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("learning_rate", "agent.actor_lr"),
        ("agent.learning_starts", "train.warmup"),
        ("agent.n_steps", "`agent.rollout_length` for PPO"),
        ("agent.batch_size", "`agent.minibatch_size` for PPO"),
        ("network.net_arch", "network.hidden"),
        ("replay.buffer_size", "replay.capacity"),
    ],
)
def test_their_names_get_the_right_hint(key, hint):
    with pytest.raises(fnrl.ConfigError, match=hint):
        load_config("sac-pendulum", {key: 1})
    with pytest.raises(fnrl.ConfigError, match=hint):
        fnrl.sac(OBSERVATIONS, ACTIONS, **{key.rpartition(".")[2]: 1})


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("agent.alpha", "auto_0.1", "agent.tune_alpha"),
        ("agent.target_entropy", "auto", "Leave it out"),
        ("agent.actor_lr", "lin_0.001", "agent.lr_schedule"),
        ("agent.critic_lr", lambda left: 1e-3 * left, "agent.lr_schedule"),
    ],
)
def test_their_values_get_a_hint(key, value, hint):
    with pytest.raises(fnrl.ConfigError, match=hint):
        load_config("sac-pendulum", {key: value})


def test_an_env_instance_is_told_what_to_pass():
    env = gymnasium.make("Pendulum-v1")
    for config in (env, tiny() | {"env": env}, tiny({"factory": env}), tiny({"id": env})):
        with pytest.raises(fnrl.ConfigError, match=r"makes each parallel env itself.*factory"):
            train(config)


def test_a_schedule_without_a_length_follows_train_steps():
    config = tiny(agent={"name": "ddpg", "lr_schedule": "linear", "lr_final_fraction": 0.5, "actor_lr": 1e-3})
    train(config)
    train(config, {"train.steps": 100})
    assert load_config("run").agent.lr_schedule_updates == 90
    assert [row["actor_lr"] for row in rows("run")[2:]] == pytest.approx([1e-3 * (1 - 25 / 70), 5e-4, 5e-4])
    assert "schedule went from 70 updates to 90" in Path("run/summary.json").read_text()
    assert (
        load_config(
            "ppo-cartpole",
            {
                "agent.lr_schedule": "cosine",
                "agent.lr_schedule_updates": None,
                "env.count": 2,
                "agent.rollout_length": 10,
                "train.steps": 100,
            },
        ).agent.lr_schedule_updates
        == 5
    )
