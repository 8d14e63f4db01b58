import collections
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from numpy.testing import assert_allclose
from torch import nn

import fnrl
from fnrl.cli import main
from tests.agents.tools import mlp
from tests.marks import slow_unless
from tests.running import saved, tiny, train

SEEN = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


def layers(**sizes):
    return nn.ModuleDict(
        {name: nn.Linear(*size) if isinstance(size, tuple) else size for name, size in sizes.items()}
    )


def through(net, x, *names):
    for name in names[:-1]:
        x = net[name](x).relu()
    return net[names[-1]](x).detach()


def stored_network(folder, prefix, *index):
    arrays = {
        name.removeprefix(prefix): array[(0, *index)]
        for name, array in saved(folder).items()
        if name.startswith(prefix)
    }
    names = {name.partition(".")[0] for name in arrays}
    return {name: {part: arrays[f"{name}.{part}"] for part in ("kernel", "bias")} for name in names}


@pytest.mark.parametrize("algorithm", slow_unless(["td3"], ["sac", "td3"]))
def test_a_model_that_stable_baselines_trained_acts_the_same(algorithm):
    options = {
        "net_arch": {"pi": [16, 8], "qf": [12]},
        "activation_fn": nn.Tanh if algorithm == "td3" else nn.ReLU,
    }
    model = getattr(stable_baselines3, algorithm.upper())(
        "MlpPolicy", gymnasium.make("Pendulum-v1"), learning_rate=0.01, policy_kwargs=options, seed=0
    )
    model.learn(150).save("model.zip")
    overrides = ["replay.capacity=100", "agent.actor_lr=3e-4"]  # at the model's own rate, one step goes far
    assert main(["import-torch", "model.zip", f"sb3-{algorithm}", *overrides, "--out", "run"]) == 0
    expected = model.predict(SEEN, deterministic=True)[0]
    assert expected.std() > 0.01
    assert_allclose(fnrl.load_policy("run").act_batch(SEEN, {})[0], expected, atol=1e-5)
    assert len(fnrl.evaluate("run", episodes=1)["returns"]) == 1
    if algorithm == "sac":
        assert_allclose(saved("run")["agent.log_alpha"], model.log_ent_coef.detach(), rtol=1e-5)
        train("run", {"train.steps": 101, "eval.episodes": 0})
        assert saved("run")["agent.updates"] == 1
        assert_allclose(fnrl.load_policy("run").act_batch(SEEN, {})[0], expected, atol=0.05)
    with pytest.raises(fnrl.ConfigError, match="already holds a run"):
        fnrl.import_torch("model.zip", "run", out="run")


@pytest.fixture
def sac_file():
    policy = layers(linear1=(3, 7), linear2=(7, 7), mean_linear=(7, 1), log_std_linear=(7, 1))
    critic = layers(**{f"linear{i + 1}": [(4, 6), (6, 6), (6, 1)][i % 3] for i in range(6)})
    content = {
        "policy_state_dict": policy.state_dict(),
        "critic_state_dict": critic.state_dict(),
        "critic_target_state_dict": critic.state_dict(),
    }
    torch.save(
        content | {"policy_optimizer_state_dict": torch.optim.Adam(policy.parameters()).state_dict()}, "sac"
    )
    return policy, critic, content


@pytest.mark.usefixtures("true_float32")
def test_system_4s_critics_keep_their_values_though_fnrls_actions_are_normalised(sac_file):
    policy, critic, _ = sac_file
    fnrl.import_torch("sac", tiny("Counting", "sac"), {"env.kwargs.width": 3}, out="run")
    action = 11 + through(policy, torch.tensor(SEEN), "linear1", "linear2", "mean_linear").tanh()
    assert_allclose(fnrl.load_policy("run").act_batch(SEEN, {})[0], action, atol=1e-5)
    q2 = through(critic, torch.cat([torch.tensor(SEEN), action], -1), "linear4", "linear5", "linear6")
    assert_allclose(mlp(stored_network("run", "agent.critic.", 1), SEEN, action.numpy() - 11), q2, atol=1e-5)


def test_a_missing_layer_a_wrong_shape_and_a_wrong_agent_are_named(sac_file):
    with pytest.raises(
        fnrl.ConfigError, match=r"policy_state_dict.linear1.weight` has shape \(7, 3\).*\(7, 2\)"
    ):
        fnrl.import_torch("sac", tiny("Walk", "sac"), out="run")
    with pytest.raises(fnrl.ConfigError, match="should be sac"):
        fnrl.import_torch("sac", "td3-pendulum", out="run")
    del sac_file[2]["critic_state_dict"]["linear5.bias"]
    torch.save(sac_file[2], "sac")
    with pytest.raises(fnrl.ConfigError, match=r"no `critic_state_dict.linear5.bias`"):
        fnrl.import_torch("sac", "classic-sac", out="run")
    assert not Path("run").exists()


def test_system_3s_files():
    os.mkdir("files")
    sizes = {"adversary_0": 8, "agent_0": 10, "agent_1": 10}
    actors = [layers(fc1=(size, 6), fc2=(6, 5), pi=(5, 5)) for size in sizes.values()]
    critics = [layers(fc1=(43, 6), fc2=(6, 4), q=(4, 1)) for _ in sizes]
    for index in range(3):
        for role, nets in (("actor", actors), ("critic", critics)):
            for prefix in ("", "target_"):
                torch.save(nets[index].state_dict(), f"files/agent_{index}_{prefix}{role}")
    fnrl.import_torch("files", "classic-maddpg", out="run")
    seen = {name: torch.randn(size) for name, size in sizes.items()}
    expected = [
        through(net, own, "fc1", "fc2", "pi").softmax(-1)
        for net, own in zip(actors, seen.values(), strict=True)
    ]
    found = fnrl.load_policy("run").act({name: own.numpy() for name, own in seen.items()}, {})[0]
    assert_allclose([found[name] for name in sizes], np.stack(expected), atol=1e-5)
    q = through(critics[2], torch.cat([*seen.values(), *expected]), "fc1", "fc2", "q")
    inputs = [own.numpy() for own in (*seen.values(), *(2 * action - 1 for action in expected))]
    assert_allclose(mlp(stored_network("run", "agent.critic.1.", 1, 0), *inputs), q, atol=1e-5)


class ReplayMemory:
    def __init__(self):
        self.memory = collections.deque([(torch.zeros(3), np.zeros(2), {1})])
        self.trap = Trap()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("code ran",)


@pytest.mark.parametrize("zipped", [True, False])
def test_system_5s_file_loads_and_its_pickled_objects_never_run(zipped):
    def net(head, action):
        parts = {
            "linear1": (3, 8),
            "ln1": nn.LayerNorm(8),
            "linear2": (8 + action, 6),
            "ln2": nn.LayerNorm(6),
            "rnn": nn.RNNCell(6, 6),
        }
        return layers(**parts, **{head: (6, 1)})

    actor, critic = net("mu", 0), net("V", 1)
    content = {
        name + end: own.state_dict()
        for name, own in (("actor", actor), ("critic", critic))
        for end in ("", "_target")
    }
    torch.save(
        content | {"last_timestep": 9, "replay_buffer": ReplayMemory()},
        "ep_9.pth.tar",
        _use_new_zipfile_serialization=zipped,
    )
    policy = fnrl.import_torch("ep_9.pth.tar", "classic-ddpg-rnn", out="run").policy()
    assert not Path("code ran").exists()
    carry, hidden = policy.initial_carry(), None
    for observation in SEEN[:5]:
        x = actor.ln2(actor.linear2(actor.ln1(actor.linear1(torch.tensor(observation))).relu()))
        hidden = actor.rnn(x, hidden)
        action, carry = policy.act(observation, carry)
        assert_allclose(action, actor.mu(hidden).tanh().detach(), atol=1e-5)


def test_any_state_dict_with_a_map_of_layer_names(capsys):
    net = layers(first=(3, 5), last=(5, 1))
    torch.save({"model": net.state_dict()}, "mine.pt")
    assert main(["import-torch", "mine.pt", "ddpg-pendulum", "--out", "run"]) == 2
    assert "model.first, model.last" in capsys.readouterr().err
    Path("map.yaml").write_text("actor: {hidden_0: model.first, head: model.last}")
    assert main(["import-torch", "mine.pt", "ddpg-pendulum", "--layers", "map.yaml", "--out", "run"]) == 0
    expected = 2 * through(net, torch.tensor(SEEN), "first", "last").tanh()
    assert_allclose(fnrl.load_policy("run").act_batch(SEEN, {})[0], expected, atol=1e-5)


def test_a_whole_pickled_model_and_a_file_that_is_not_torchs_are_refused():
    torch.save(nn.Linear(1, 1), "model.pt")
    Path("text.pt").write_text("not torch")
    for file, message in (
        ("model.pt", "state_dict"),
        ("text.pt", "not a readable torch file"),
        ("none.pt", "cannot read"),
    ):
        with pytest.raises(fnrl.ConfigError, match=message):
            fnrl.import_torch(file, "ddpg-pendulum", out="run")


def test_system_4s_older_pair_of_files(sac_file):
    policy, critic, _ = sac_file
    torch.save(policy.state_dict(), "sac_actor_Pendulum-v1_")
    torch.save(critic.state_dict(), "sac_critic_Pendulum-v1_")
    imported = fnrl.import_torch("sac_actor_Pendulum-v1_", "classic-sac", out="run").policy()
    expected = 2 * through(policy, torch.tensor(SEEN), "linear1", "linear2", "mean_linear").tanh()
    assert_allclose(imported.act_batch(SEEN, {})[0], expected, atol=1e-5)
    assert_allclose(
        stored_network("run", "agent.target_critic.", 1)["head"]["bias"], critic.linear6.bias.detach()
    )
