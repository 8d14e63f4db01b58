"""PPO with memory, MAPPO, actions of several parts, pooled critics, users' teams and sides, in whole runs."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.core.trees import byte_size
from fnrl.interop.fnrl_policy import Policy
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
from tests.agents.tools import KEY, start
from tests.batches import batch_for
from tests.marks import slow_unless
from tests.masked_envs import Parts
from tests.running import assert_resumes_and_scores_the_same, rows, saved, tiny, train
from tests.runs.test_masks import MEMORY, ROLLOUT, strict
from tests.runs.test_replay_parts import VECTOR

SPREAD = {"suite": "builtin", "id": "simple_spread-v4", "count": 2}
PARTS = {"factory": "tests.masked_envs:Parts", "count": 2}
READS_REWARD = MEMORY | {"previous_reward": True}
POOLED = {"critic_input": "pooled", "share_parameters": True}


def on_policy(env, name="ppo", network=None, **settings):
    rollout = ROLLOUT | ({"sequence_length": 4} if network else {})
    return tiny(env, {"name": name, **rollout, **settings}, network=network or {}, seeds=2)


def own_team(observation_spaces, action_spaces):
    return fnrl.matd3(observation_spaces, action_spaces, hidden=[8], n_step=2, normalize_rewards=True)


RUNS = {
    "ppo with memory, host": on_policy("Walk", network=READS_REWARD),
    "ppo with memory, scan": on_policy(
        {"suite": "builtin", "id": "Cue-v0"}, network=MEMORY | {"memory": "lstm"}
    ),
    "mappo with memory, scan": on_policy(SPREAD, "mappo", READS_REWARD, critic_input="state", value_clip=0.2),
    "mappo, agents that come and go": on_policy(
        "ComingAndGoing", "mappo", MEMORY, share_parameters=False, normalize_observations=True, target_kl=0.01
    ),
    "ippo, scaled rewards": on_policy(SPREAD, "ippo", normalize_rewards=True),
    "parts, ppo": on_policy(PARTS),
    "parts, sac with memory": tiny(PARTS, {"name": "sac", "sequence_length": 2}, network=MEMORY),
    "parts, td3 with workers": tiny(PARTS | {"workers": 1}, "td3"),
    "pooled matd3": tiny(
        SPREAD | {"kwargs": {"continuous_actions": True}}, {"name": "matd3", "n_step": 2, **POOLED}
    ),
    "pooled masac": tiny(SPREAD, {"name": "masac", "other_actions": "policy", **POOLED}),
    "a user's team": tiny(SPREAD, {"name": "custom", "factory": own_team}) | {"network": {}},
}


@pytest.mark.parametrize("name", slow_unless(["parts, ppo"], RUNS))
def test_a_resume_is_exact_and_the_saved_policy_scores_the_same(name):
    assert_resumes_and_scores_the_same(RUNS[name], resume_from=RUNS[name])
    if "user" not in name:
        assert fnrl.export("run", "onnx", "policy.onnx")  # each file is checked as it is written


@pytest.mark.parametrize("env", [pytest.param("Walk"), pytest.param(VECTOR, marks=pytest.mark.slow)])
def test_an_update_starts_from_the_memory_that_acting_had(env):
    """With the host driver, PPO chooses an action a second time after each update."""
    config = on_policy(env, network=READS_REWARD, actor_lr=0, rollout_length=4) | {"seeds": 1}
    plan = Plan(load_config(config))
    driver = plan.make_driver([RunSpec(0, plan.config.agent.numbers())])
    driver.compile(fresh=True)
    driver.start()
    for rollout in range(1, 6):
        driver.run(4 * rollout, 100, lambda: False)
        state = driver.read(lambda state: state)
        carry, reward = state.before_action
        remembered = state.replay.memory["actor"]
        np.testing.assert_allclose(remembered.memory, carry["memory"], atol=1e-5)
        np.testing.assert_allclose(remembered.previous, np.dstack([carry["action"], reward]), atol=1e-5)
    assert abs(carry["memory"]).max() > 0


@pytest.mark.slow
def test_only_with_memory_does_ppo_solve_the_cue():
    agent = {
        "name": "ppo",
        "rollout_length": 12,
        "sequence_length": 6,
        "epochs": 4,
        "actor_lr": 3e-3,
        "critic_lr": 3e-3,
    }
    config = tiny({"suite": "builtin", "id": "Cue-v0", "count": 32}, agent, eval={"episodes": 200})
    config["network"] |= {"memory": "gru", "memory_size": 16}
    settings = {"train.steps": 30_000, "log.every": 30_000}
    assert train(config, settings).returns[0] > 0.9
    assert train(config, settings | {"network.memory": "none"}, "without").returns[0] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3", "ppo"])
def test_each_family_learns_an_action_of_several_parts_and_exports_it(name):
    agent = {"name": name, "actor_lr": 3e-3, "critic_lr": 1e-2} | (ROLLOUT if name == "ppo" else {})
    settings = (
        {} if name == "ppo" else {"replay.batch_size": 64, "replay.capacity": 3000, "train.warmup": 500}
    )
    config = tiny(PARTS, agent, network={"hidden": [32]}, train={"steps": 3000}, log={"every": 3000})
    result = train(config, settings | {"eval.episodes": 10})
    assert result.returns[0] > 5.3  # of 6. Chance is 2.3
    exported = Policy(fnrl.export("run", "numpy", "policy.safetensors")[0]).act([1], {})[0]
    assert Parts.action_space.contains(exported)
    jax.tree.map(
        lambda *both: np.testing.assert_allclose(*both, atol=1e-5), exported, result.policy().act([1], {})[0]
    )


def pooled_team(count):
    observations, actions = (dict.fromkeys("abcdef"[:count], Box(-1, 1, (size,))) for size in (3, 2))
    agent = fnrl.matd3(observations, actions, hidden=[8], **POOLED)
    return agent, batch_for(agent, observations, actions)


def test_a_pooled_critic_ignores_the_others_order_and_does_not_grow():
    agent, batch = pooled_team(3)
    state, q = start(agent), jax.jit(agent.q)

    def of_a(order, observation=batch.observation):
        observations, actions = (
            dict(zip("abc", map(own.get, order), strict=True)) for own in (observation, batch.action)
        )
        return q(state, observations, actions)["a"]

    np.testing.assert_allclose(of_a("abc"), of_a("acb"), atol=1e-6)
    assert abs(of_a("abc") - of_a("abb")).max() > 1e-4
    assert byte_size(jax.eval_shape(pooled_team(6)[0].init, KEY)) == byte_size(state)
    with pytest.raises(fnrl.ConfigError, match=r"pooled` needs `agent.share_parameters=true`"):
        Plan(load_config(tiny(SPREAD, {"name": "maddpg", "critic_input": "pooled"})))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mappo", "ippo"])
def test_a_teams_values_are_in_the_envs_units(name):
    observations, actions = (dict.fromkeys("ab", Box(-1, 1, (1,))) for _ in range(2))
    agent = getattr(fnrl, name)(
        observations, actions, rollout_length=8, gamma=0, critic_lr=1e-2, epochs=100, value_clip=None
    )
    batch = batch_for(agent, observations, actions)
    batch = batch._replace(reward={own: 500 + 100 * batch.observation[own][..., 0] for own in "ab"})
    state, _ = jax.jit(agent.update)(start(agent), batch, KEY)
    np.testing.assert_allclose(agent.value(state, batch.observation)["b"], batch.reward["b"], atol=40)


def test_sides_are_reported_and_one_runs_side_plays_another_runs(capsys):
    config = strict("info", "maddpg", "StrictTeam", train={"steps": 5}, eval={"episodes": 6})
    train(config, {"eval.best_by": "eval_return/red"}, "first")
    train(config, {"network.hidden": [5]}, "second")
    row = rows("first")[-1]
    for kind in ("eval", "episode"):
        assert row[f"{kind}_return/red"] == pytest.approx(
            (row[f"{kind}_return/red_0"] + row[f"{kind}_return/red_1"]) / 2
        )

    first, second = (fnrl.evaluate(name)["side_returns"] for name in ("first", "second"))
    assert first["red"] != second["red"]
    assert first["blue"] != second["blue"]
    played = fnrl.evaluate("first", against="second", side="red")  # here no agent affects another
    assert (played["return"], played["side_returns"]) == (
        first["red"],
        {"red": first["red"], "blue": second["blue"]},
    )
    assert main(["eval", "first", "--against", "second", "--side", "green"]) == 2
    assert "red_0, red_1, blue_0" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_over_agents_gives_each_only_its_own_keys_and_says_so(caplog):
    config = tiny(SPREAD, {"name": "maddpg", "tau": 0.5, "rollout_length": 8}, train={"steps": 20})
    results = fnrl.sweep(config, {"agent.name": ["maddpg", "ippo"]}, out="sweep", progress=False)
    agents = {own.name: own for own in (load_config(result.out).agent for result in results)}
    assert (agents["maddpg"].tau, agents["ippo"].rollout_length) == (0.5, 8)
    assert "maddpg trains without `agent.rollout_length`" in caplog.text
    assert "ippo trains without `agent.tau`, `replay.batch_size`" in caplog.text


@pytest.mark.slow
def test_smax_gives_mappo_its_masks_and_its_world_state():
    env = {"suite": "jaxmarl", "id": "HeuristicEnemySMAX", "kwargs": {"num_allies": 2, "num_enemies": 2}}
    config = tiny(
        env, {"name": "mappo", "critic_input": "state", **ROLLOUT, "rollout_length": 40}, eval={"episodes": 0}
    )
    train(config, {"train.steps": 40})
    stored = saved("run")
    mask, action = stored["replay.rows.observation.agents.0.fnrl_action_mask"], stored["replay.rows.action.0"]
    assert not mask.all()
    assert np.take_along_axis(mask, action[..., None], -1).all()
    assert stored["replay.rows.observation.state"].any()
