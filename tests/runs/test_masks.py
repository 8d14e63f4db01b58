"""Action masks from each place, for each discrete agent, from the warm-up to an export."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import MultiBinary
from gymnasium.wrappers import TransformAction
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import fnrl
from fnrl.cli import main
from fnrl.config.yaml_text import dump_yaml
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.interop.fnrl_policy import Policy
from fnrl.spaces.masks import flat_mask
from fnrl.spaces.tasks import Solo
from tests.marks import slow_unless
from tests.masked_envs import Strict, StrictTeam
from tests.running import assert_same_state, rows, tiny, train

ROLLOUT = {"rollout_length": 8, "epochs": 2}
MEMORY = {"memory": "gru", "memory_size": 3, "encoder": []}


def strict(place, agent, env="Strict", **sections):
    return tiny({"factory": f"tests.masked_envs:{env}", "kwargs": {"place": place}}, agent, **sections)


def vector():
    return gymnasium.vector.SyncVectorEnv([lambda: Strict("observation")] * 2)


RUNS = {
    "sac, info": strict("info", {"name": "sac", "n_step": 2}),
    "td3, observation": strict("observation", "td3"),
    "ddpg with memory, method": strict("method", {"name": "ddpg", "sequence_length": 3}, network=MEMORY),
    "tqc, method": strict("method", {"name": "tqc", "noise": "held"}),
    "ppo with memory, info": strict("info", {"name": "ppo", "sequence_length": 4, **ROLLOUT}, network=MEMORY),
    "maddpg, info": strict("info", "maddpg", "StrictTeam"),
    "matd3, observation": strict("observation", {"name": "matd3", "other_actions": "policy"}, "StrictTeam"),
    "masac, info": strict("info", {"name": "masac", "share_parameters": True}, "StrictTeam"),
    "mappo, observation": strict("observation", {"name": "mappo", **ROLLOUT}, "StrictTeam"),
    "ippo, info": strict("info", {"name": "ippo", **ROLLOUT}, "StrictTeam"),
}


def exported_player(session):
    inputs = session.get_inputs()
    carry = {i.name: np.zeros(i.shape, np.float32) for i in inputs if i.name.startswith("carry.")}

    def act(observation, mask):
        if isinstance(observation, dict):
            given = {f"observation.{key}": value for key, value in observation.items()}
        else:
            given = {"observation": observation, "mask": mask}
        action, *parts = session.run(["action", *(f"next_{name}" for name in carry)], given | carry)
        carry.update(zip(carry, parts, strict=True))
        return int(action)

    return act


@pytest.mark.parametrize("name", slow_unless(["sac, info"], RUNS))
def test_no_illegal_action_in_a_check_training_a_resume_evaluation_or_an_export(name):
    config = RUNS[name]
    Path("c.yaml").write_text(dump_yaml(config))
    assert main(["check", "c.yaml"]) == 0
    train(config, out="whole")
    train(config, callbacks=[lambda report: report.metrics["step"] == 60])
    train("run")
    assert_same_state("whole", "run")
    assert len(fnrl.evaluate("run", episodes=5)["returns"]) == 5

    env = Strict(config["env"]["kwargs"]["place"])
    for file in fnrl.export("run", "onnx", "policy.onnx"):
        act = exported_player(onnxruntime.InferenceSession(file))
        observation, _ = env.reset(seed=1)
        for _ in range(5):
            observation, *_ = env.step(act(observation, env.mask))


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_each_learns_to_take_the_better_allowed_action(name):
    settings = {"agent.actor_lr": 1e-2, "agent.critic_lr": 1e-2, "agent.gamma": 0.5, "eval.episodes": 20}
    if "ppo" not in name:
        settings |= {"replay.batch_size": 32, "replay.capacity": 2000}
    assert (
        train(RUNS[name], settings | {"train.steps": 2000, "log.every": 1000}).returns[0] > 4
    )  # chance is 2.5


def test_a_policy_takes_the_mask_beside_the_observation():
    policy = train(RUNS["sac, info"], {"train.steps": 1}).policy()
    exported = Policy(fnrl.export("run", "numpy", "policy.safetensors")[0])
    seen = np.float32([0])
    for own in (policy, exported):
        assert [own.act(seen, {}, mask=mask)[0] for mask in np.eye(4)] == [1, 2, 3, 4]
    with pytest.raises(fnrl.ConfigError, match="trained with action masks"):
        policy.act(seen, {})
    with pytest.raises(ValueError, match="needs `mask`"):
        exported.act(seen, {})
    assert policy.act_batch(np.zeros((4, 1)), {}, mask=np.eye(4))[0].tolist() == [1, 2, 3, 4]
    with pytest.raises(fnrl.ConfigError, match="allows no action"):
        policy.act(seen, {}, mask=[0, 0, 0, 0])
    with pytest.raises(fnrl.ConfigError, match="should have 4 entries"):
        policy.act(seen, {}, mask=[1, 0])


def test_a_mask_that_bars_everything_names_the_agent_and_the_step():
    config = tiny({"factory": StrictTeam, "kwargs": {"stuck_at": 1}}, "maddpg")
    with pytest.raises(
        fnrl.ConfigError, match="mask of agent `red_1` allows no action, at step 1 of an episode"
    ):
        train(config)


def tic_tac_toe():
    return turn_based_aec_to_parallel(tictactoe.env())


@pytest.mark.slow
def test_in_a_game_of_turns_only_the_mover_needs_a_move():
    policy = train(tiny({"factory": tic_tac_toe}, "masac")).policy()
    observations, _ = tic_tac_toe().reset(seed=0)
    observations["player_1"]["action_mask"] = np.eye(9, dtype=np.int8)[7]
    assert not observations["player_2"]["action_mask"].any()
    assert policy.act(observations, policy.initial_carry())[0]["player_1"] == 7


def test_set_ups_that_would_play_illegal_actions_are_refused():
    with pytest.raises(fnrl.ConfigError, match=r"action_repeat.*illegal"):
        train(strict("info", "sac"), {"env.action_repeat": 2})
    with pytest.raises(fnrl.ConfigError, match="names the action mask"):
        train(strict("observation", "sac"), {"env.critic_only": ["action_mask"]})
    reversed_actions = TransformAction(Strict(), lambda action: 5 - action, Strict.action_space)
    with pytest.raises(fnrl.ConfigError, match="`TransformAction`"):
        make_env(EnvConfig(factory=lambda: reversed_actions))


@pytest.mark.slow
def test_a_jax_env_a_vector_env_stacks_and_a_recording_obey_their_masks():
    jax_env = {"suite": "jax", "factory": "tests.masked_envs:StrictJax", "count": 2}
    assert train(tiny(jax_env, "sac")).returns[0] > 0
    with pytest.raises(fnrl.TrainingError, match="mask of the agent allows no action at step 4"):
        train(tiny(jax_env | {"kwargs": {"stuck_at": 2}}, "sac"), out="stuck")
    assert train(tiny({"factory": vector, "count": 2}, "sac"), out="vector").summary["status"] == "finished"

    stacked = strict("info", "sac") | {"replay": {"capacity": 48, "batch_size": 4}}
    train(stacked, {"env.frame_stack": 2}, "stacked")
    assert len(fnrl.record("stacked", episodes=4, out="data", noise=0.5)) == 4
    assert train(stacked, {"env.frame_stack": 2, "replay.data": "data"}, "from data").summary["updates"]


def test_a_run_without_masks_resumes_as_it_was_trained():
    config = tiny({"id": "Taxi-v4"}, eval={"episodes": 0})
    train(config, {"env.action_masks": False}, "whole")
    train(config, {"env.action_masks": False, "train.steps": 40})
    train("run", {"train.steps": 80})
    assert rows("run") == rows("whole")
    with pytest.raises(fnrl.ConfigError, match=r"env\.action_masks: False -> True"):
        train(config, {"env.action_masks": True})


def test_a_mask_that_is_a_dict_is_refused_and_not_read_as_its_keys():
    actions = Solo(MultiBinary(1), MultiBinary(1)).actions
    with pytest.raises(fnrl.ConfigError, match="should have 2 entries"):
        flat_mask({"fire": [1, 0], "move": None}, actions)
