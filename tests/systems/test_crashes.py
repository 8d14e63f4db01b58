"""Each system's crash in a few lines of torch, and fnrl's result beside the corrected torch."""

import copy

import numpy as np
import optax
import pytest
import torch
from torch import nn

import fnrl
from fnrl import testing
from fnrl.algorithms.common.minibatches import shuffled_orders
from tests.agents.tools import KEY, mlp
from tests.batches import batch_for
from tests.parity.cases import CASES, SMALL, Case
from tests.parity.pair import Pair, precision, tensors

FREED, IN_PLACE = "backward through the graph a second time", "modified by an inplace operation"


@pytest.fixture(autouse=True)
def _float64():
    with precision("float64"):
        yield


def descend(optimizer, loss, **options):
    optimizer.zero_grad()
    loss.backward(**options)
    optimizer.step()


def assert_equals_the_corrected_torch(pair):
    for number in (1, 2):
        pair.update(number)
    testing.compare(*pair.everything(), 1e-9).check()


def setting_up(case):
    """The pair, a copy of its torch side to break, and a batch."""
    pair = Pair(case, "float64")
    batch = batch_for(pair.agent, case.observations, case.actions, dtype=float)
    return pair, copy.deepcopy(pair.learners), tensors(batch)


def test_1_replay_that_holds_live_actions():
    pair, (broken,), batch = setting_up(CASES["DDPG"])
    stored = broken.actor(batch.observation).tanh()  # still attached to the actor's graph

    def train():
        descend(broken.critic_optimizer.adam, broken.critics[0](batch.observation, stored).square().mean())

    train()
    with pytest.raises(RuntimeError, match=FREED):
        train()
    assert_equals_the_corrected_torch(pair)


def test_2_minibatches_that_share_one_graph():
    x, y = torch.randn(70, 3), torch.randn(70)
    net, layers = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1)), {"hidden_0": "0", "head": "2"}
    params, broken = testing.from_torch(net, layers), copy.deepcopy(net)
    errors, optimizer = (broken(x)[:, 0] - y).split(32), torch.optim.Adam(broken.parameters())
    descend(optimizer, errors[0].square().mean())
    with pytest.raises(RuntimeError, match=FREED):
        descend(optimizer, errors[1].square().mean())

    optimizer, order = (
        torch.optim.Adam(net.parameters()),
        shuffled_orders(KEY, 70, 1)[0],
    )
    for rows in torch.tensor(np.array(order)).split(32):
        descend(optimizer, (net(x[rows])[:, 0] - y[rows]).square().mean())
    adam = optax.adam(1e-3)
    fitted = fnrl.fit_value(
        lambda p, x: mlp(p, x)[:, 0], adam, params, adam.init(params), x.numpy(), y.numpy(), KEY
    )
    testing.compare(fitted[0], testing.from_torch(net, layers), 1e-9).check()


def test_3_joint_actions_computed_once_for_all_agents():
    pair, broken, batch = setting_up(CASES["MADDPG"]._replace(settings=SMALL | {"other_actions": "policy"}))
    seen = [batch.observation[name] for name in pair.team.names]
    joint = torch.cat([member.actor(own).tanh() for member, own in zip(broken, seen, strict=True)], -1)

    def train(member):
        descend(member.actor_optimizer.adam, -member.critics[0](torch.cat(seen, -1), joint).mean())

    train(broken[0])
    with pytest.raises(RuntimeError, match=FREED):
        train(broken[1])
    assert_equals_the_corrected_torch(pair)


def test_4_a_policy_loss_built_before_the_critic_is_stepped():
    pair, (broken,), batch = setting_up(CASES["SAC"])
    critic = broken.critics[0]
    policy_loss = -critic(batch.observation, broken.actor(batch.observation)[:, :2].tanh()).mean()
    descend(broken.critic_optimizer.adam, critic(batch.observation, batch.action).square().mean())
    with pytest.raises(RuntimeError, match=IN_PLACE):
        policy_loss.backward()
    assert_equals_the_corrected_torch(pair)


def test_5_a_hidden_state_that_lives_on_the_module():
    settings = SMALL | {
        "memory": "rnn",
        "memory_size": 6,
        "encoder": (8,),
        "previous_action": False,
        "sequence_length": 3,
    }
    pair, (broken,), batch = setting_up(Case("ddpg", settings))
    critic = broken.critics[0]
    critic.hidden = critic.blank(8)

    def train():
        critic.hidden, q = critic.step(
            critic.hidden, batch.observation[0], torch.zeros(8, 0), batch.action[0]
        )
        descend(broken.critic_optimizer.adam, q.square().mean(), retain_graph=True)

    train()
    with pytest.raises(RuntimeError, match=IN_PLACE):
        train()
    assert_equals_the_corrected_torch(pair)
