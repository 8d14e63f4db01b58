"""Every JaxMARL env, against JaxMARL's own `reset` and `step`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnrl
from tests.envs.playing import first_episode, play_through_fnrl, random_actions, suite_env, try_one_step

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:MABrax is deprecated")]

MPE = [
    f"MPE_simple_{name}"
    for name in """
        v3 tag_v3 world_comm_v3 spread_v3 crypto_v3 speaker_listener_v4 push_v3 adversary_v3 reference_v3
        facmac_v1 facmac_3a_v1
    """.split()  # noqa: SIM905
]
SMAX = ["SMAX", "HeuristicEnemySMAX"]
OTHERS = ["switch_riddle", "hanabi", "overcooked", "overcooked_v2", "coin_game", "jaxnav"]
MABRAX = ["ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3"]
WRONG_SPACES = ["MPE_simple_facmac_6a_v1", "MPE_simple_facmac_9a_v1"]
REFUSED = ["LearnedPolicyEnemySMAX", "storm", "storm_2p", "storm_np"]


def play_both(id, steps, own_limit=None, actions=None, **kwargs):
    """Checks that the episodes agree. Returns fnrl's, and JaxMARL's own flags by agent."""
    import jaxmarl

    env = suite_env("jaxmarl", id, **kwargs)
    own = jaxmarl.make(id, **kwargs)
    if own_limit:
        own.max_steps = own_limit
    keys = jax.random.split(jax.random.PRNGKey(0), steps + 1)
    actions = random_actions(env.task, steps) if actions is None else actions

    def step(state, given):
        _, state, rewards, done, _ = own.step(given[0], state, given[1])
        return state, (jnp.stack([rewards[name] for name in env.task.names]), done)

    given = (keys[1:], env.task.unstack(actions))
    rewards, done = jax.device_get(jax.lax.scan(step, own.reset(keys[0])[1], given)[1])
    halves = jax.vmap(jax.random.split)(keys[1:])[:, 0]  # `step` keeps the other half for its reset
    played = play_through_fnrl(env, keys[0], halves, actions)
    total, length = first_episode(played.reward, played.over)
    own_total, own_length = first_episode(rewards, done["__all__"])
    assert length == own_length
    np.testing.assert_allclose(total, own_total.ravel(), rtol=1e-4, atol=1e-5)
    return jax.tree.map(lambda x: x[:length], (played, done))


def test_the_lists_are_all_of_jaxmarl():
    import jaxmarl

    bundled = [id for id in jaxmarl.registered_envs if not id.startswith("JaxRobotarium")]
    assert sorted(MPE + SMAX + OTHERS + MABRAX + WRONG_SPACES + REFUSED) == sorted(bundled)


@pytest.mark.parametrize("id", MPE)
def test_mpe_is_jaxmarls_own_episode_of_25_steps(id):
    played, _ = play_both(id, 30, own_limit=24)  # JaxMARL plays `max_steps + 1`
    assert len(played.over) == 25
    assert not played.terminated.any()


@pytest.mark.parametrize("id", SMAX + OTHERS)
def test_the_return_and_length_are_jaxmarls_own(id):
    played, _ = play_both(id, 510)
    if id in ("overcooked", "overcooked_v2", "coin_game"):  # these end only on time
        assert played.truncated[-1].all()
        assert not played.terminated.any()


def test_a_dead_smax_unit_is_still_paid():
    task = suite_env("jaxmarl", "HeuristicEnemySMAX").task
    (wandering,) = random_actions(task, 110)
    east, first_enemy = 1, 5
    fighting = np.where(np.arange(110)[:, None] < 6, east, first_enemy + wandering % 5).astype(np.int32)
    played, done = play_both("HeuristicEnemySMAX", 110, actions=(fighting,))
    dead = np.stack([done[name] for name in task.names], 1)
    assert played.reward[1:][dead[:-1]].sum() > 0


def test_hanabi_gives_its_legal_moves_as_masks():
    env = suite_env("jaxmarl", "hanabi")
    (group,) = env.task.groups
    _, seen = jax.jit(env.reset)(jax.random.key(0))
    waiting, moving = sorted(np.sum(group.observations.mask_of(seen.agents[0]), -1))
    assert waiting == 1 < moving  # a player who waits can only pass


def test_a_smax_map_is_chosen_by_its_name():
    assert len(suite_env("jaxmarl", "HeuristicEnemySMAX", scenario="3m").task.names) == 3
    with pytest.raises(fnrl.ConfigError, match=r"no scenario `3z`.*2s3z"):
        suite_env("jaxmarl", "HeuristicEnemySMAX", scenario="3z")


@pytest.mark.parametrize(("allies", "enemies", "won"), [(8, 1, True), (1, 8, False)])
def test_success_in_smax_is_a_battle_won(allies, enemies, won):
    east, first_enemy = 1, 5
    charge = np.where(np.arange(110) < 8, east, first_enemy).astype(np.int32)
    actions = (np.tile(charge[:, None], allies),)
    played, _ = play_both("HeuristicEnemySMAX", 110, actions=actions, num_allies=allies, num_enemies=enemies)
    assert (played.reward[-1] >= 1).all() == won  # which is how JaxMARL's own logger tells
    assert played.info[-1, 0] == won


@pytest.mark.parametrize("shared", [0, 0.5])
def test_jaxnav_robots_that_leave_get_what_jaxmarl_pays_them(shared):
    played, done = play_both("jaxnav", 510, num_agents=3, evaporating=True, rew_lambda=1 - shared)
    assert any(done[f"agent_{index}"][:-1].any() for index in range(3))
    assert played.terminated[:-1].any() == (not shared)


@pytest.fixture
def counting_hopper(monkeypatch):
    """MABrax and Brax's wrappers are real. The physics is not, since Brax's models fail under MuJoCo 4."""
    from brax import envs

    class Counting(envs.Env):
        observation_size, action_size, backend = 11, 3, "positional"

        def __init__(self, backend, falls_at):
            self.falls_at = falls_at

        def reset(self, key):
            return envs.State(jnp.zeros(()), jnp.zeros(11), jnp.zeros(()), jnp.zeros(()))

        def step(self, state, action):
            fallen = state.obs[0] + 1 >= self.falls_at
            return state.replace(obs=state.obs + 1, reward=action.sum(), done=fallen.astype(float))

    monkeypatch.setitem(envs._envs, "hopper", Counting)


@pytest.mark.usefixtures("counting_hopper")
@pytest.mark.parametrize(("falls_at", "repeat", "length"), [(99, 1, 5), (99, 2, 3), (5, 1, 5), (3, 1, 3)])
def test_mabraxs_limit_is_truncation_and_a_fall_is_termination(falls_at, repeat, length):
    played, _ = play_both("hopper_3x1", 8, episode_length=5, action_repeat=repeat, falls_at=falls_at)
    assert len(played.over) == length
    assert played.terminated[-1].tolist() == [falls_at <= 5] * 3
    if falls_at > 5:
        assert played.truncated[-1].all()
        assert (played.next_observation.agents[0][-1] == length * repeat).all()


@pytest.mark.parametrize("id", REFUSED)
def test_a_refused_id_is_named(id):
    with pytest.raises(fnrl.ConfigError, match=id):
        try_one_step(suite_env("jaxmarl", id))


@pytest.mark.parametrize("id", WRONG_SPACES)
def test_an_env_whose_observations_are_larger_than_its_spaces_is_refused(id):
    with pytest.raises(fnrl.ConfigError, match="does not fit the space"):
        try_one_step(suite_env("jaxmarl", id))
