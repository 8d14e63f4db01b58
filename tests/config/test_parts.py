"""A key that would do nothing is refused, and a default that follows from another key is explained."""

import pytest
import yaml

import fnrl
from fnrl.cli import main
from fnrl.config.presets import presets
from fnrl.config.sources import check_keys_apply, load_config
from fnrl.runs.sweep import load_points
from fnrl.settings.parts import PARTS
from tests.batches import ACTIONS, OBSERVATIONS
from tests.config.test_every_key import STATIC
from tests.running import tiny, train


def check(source, overrides=None):
    check_keys_apply(load_config(source, overrides), source, overrides)


@pytest.mark.parametrize(
    ("overrides", "switch"),
    [
        ({"agent.atoms": 5}, {"agent.critic_head": "categorical"}),
        ({"agent.subset_size": 1}, {"agent.target_q": "subset"}),
        ({"agent.burn_in": 2}, {"network.memory": "gru"}),
        ({"replay.importance_updates": 9, "replay.priority": "lap"}, {"replay.priority": "per"}),
        ({"network.renorm_warmup": 9}, {"network.critic_torso": "batch_renorm"}),
        ({"agent.tau": 0.1, "agent.name": "crossq"}, {"agent.target_critic": True}),
    ],
    ids=str,
)
def test_a_key_needs_its_part(overrides, switch):
    with pytest.raises(fnrl.ConfigError, match=f"`{next(iter(overrides))}` does nothing without"):
        train(tiny(agent="sac"), overrides)
    check(tiny(agent="sac"), overrides | switch)


def test_a_constructor_refuses_it_too():
    with pytest.raises(fnrl.ConfigError, match=r"memory_size` does nothing without `network\.memory"):
        fnrl.td3(OBSERVATIONS, ACTIONS, memory_size=8)


def test_it_may_stay_in_an_ablation_a_sweep_and_a_stored_config():
    recurrent = tiny(network={"memory": "gru", "memory_size": 8})
    check(recurrent, {"network.memory": "none"})
    idle = tiny(network={"memory_size": 8})
    with pytest.raises(fnrl.ConfigError, match="memory_size"):
        check(idle)
    assert len(load_points(idle, {"agent.gamma": [0.5, 0.9]})) == 2
    stored = load_config(idle).stored()
    check(stored)
    with pytest.raises(fnrl.ConfigError, match="atoms"):
        check(stored, {"agent.atoms": 7})


@pytest.mark.parametrize("name", presets())
def test_no_preset_has_one(name):
    if name != "td3bc-halfcheetah":  # it needs a dataset
        check(name)


def test_every_part_names_real_keys():
    real = {
        *STATIC,
        *(key for name in ("sac", "td3", "ppo", "dqn") for key in load_config(tiny(agent=name)).flat()),
    }
    assert {key for part in PARTS for key in (*part.keys.split(), *part.switches)} <= real


def test_check_says_why_a_default_is_what_it_is(capsys):
    assert (
        main(
            [
                "check",
                "td3-halfcheetah",
                "env.id=Pendulum-v1",
                "network.memory=gru",
                "replay.priority=lap",
                "agent.lr_schedule=linear",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "# default: agent.huber_loss=true: LAP" in printed
    assert "# default: agent.pre_tanh_penalty=0.001: until its memory" in printed
    length = yaml.safe_load(printed)["agent"]["lr_schedule_updates"]
    assert f"lr_schedule_updates={length}: the length of this run" in printed
