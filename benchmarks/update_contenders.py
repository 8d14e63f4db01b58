"""Updates alone, each with its sampling from replay: teams, and SAC with a GRU."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from benchmarks.harness import serve

ROWS, SEQUENCES, LENGTH, WIDTH = 4096, 32, 32, 64


def _team_spaces(agents: int) -> tuple[dict[str, Box], dict[str, Box]]:
    names = [f"agent_{index}" for index in range(agents)]
    seen = Box(-10, 10, (6 * agents,))  # as in simple_spread
    return dict.fromkeys(names, seen), dict.fromkeys(names, Box(0, 1, (5,)))


def _serve_fnrl(agent: Any, buffer: Any, batch_size: int, updates: int) -> None:
    import jax

    from fnrl.backend.compiling import compile_together

    generator = np.random.default_rng(0)
    rows = jax.tree.map(
        lambda x: np.zeros(ROWS, bool) if x.dtype == bool else generator.random((ROWS, *x.shape), np.float32),
        buffer.example,
    )
    rows = rows._replace(valid=jax.tree.map(np.ones_like, rows.valid))
    replay = jax.lax.scan(lambda replay, row: (buffer.add(replay, row), None), buffer.init(), rows)[0]
    state = jax.jit(agent.init)(jax.random.key(0))

    def update(state: Any, replay: Any) -> Any:
        sample_key, key = jax.random.split(jax.random.fold_in(jax.random.key(1), state.updates))
        return agent.update(state, buffer.sample(replay, sample_key, batch_size, agent.window), key)[0]

    # Donated and compiled as the trainer does it, but still one call for each update.
    _, (compiled,) = compile_together(None, [(jax.jit(update, donate_argnums=0), (state, replay))])

    def turn() -> int:
        nonlocal state
        for _ in range(updates):
            state = compiled(state, replay)
        jax.block_until_ready(state)
        return updates

    serve(turn)


def fnrl_maddpg(updates: int) -> None:
    import fnrl

    spaces = _team_spaces(3)
    _serve_fnrl(fnrl.maddpg(*spaces, hidden=(WIDTH, WIDTH)), fnrl.replay_buffer(*spaces, ROWS), 256, updates)


def fnrl_spread_team(agents: int, critic_input: str, updates: int) -> None:
    """With the sizes of `masac-spread`."""
    import fnrl

    spaces = _team_spaces(agents)
    agent = fnrl.masac(*spaces, hidden=(WIDTH, WIDTH), share_parameters=True, critic_input=critic_input)
    _serve_fnrl(agent, fnrl.replay_buffer(*spaces, ROWS), 64, updates)


def agilerl_maddpg(updates: int) -> None:
    """The encoder is one layer and the head another, so that each network is 64-64 as fnrl's are."""
    import torch
    from agilerl.algorithms import MADDPG
    from tensordict import TensorDict

    observations, actions = _team_spaces(3)
    layers = {"hidden_size": [WIDTH], "layer_norm": False}
    agent = MADDPG(
        observation_spaces=list(observations.values()),
        action_spaces=list(actions.values()),
        agent_ids=list(observations),
        batch_size=256,
        net_config={"latent_dim": WIDTH, "encoder_config": layers, "head_config": layers},
        device="cuda" if torch.cuda.is_available() else "cpu",
    )
    sizes = {"obs": 18, "action": 5, "reward": 1, "next_obs": 18, "done": 1}
    fields = {
        key: {n: torch.rand(ROWS, size) * (key != "done") for n in observations}
        for key, size in sizes.items()
    }
    rows = TensorDict(fields, batch_size=[ROWS], device=agent.device)

    def turn() -> int:
        for _ in range(updates):
            agent.learn(rows[torch.randint(ROWS, (256,))])
        return updates

    serve(turn)


def fnrl_gru_sac(updates: int) -> None:
    import fnrl

    spaces = Box(-10, 10, (3,)), Box(-1, 1, (1,))
    agent = fnrl.sac(*spaces, memory="gru", hidden=(WIDTH, WIDTH), sequence_length=LENGTH, burn_in=0)
    _serve_fnrl(agent, fnrl.replay_buffer(*spaces, ROWS), SEQUENCES, updates)


def torch_gru_sac(updates: int) -> None:
    """The same networks around `nn.GRU`. It does less than fnrl: no resets, and no branches."""
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, extra: int, outputs: int) -> None:
            super().__init__()
            self.encoder, self.gru = nn.Linear(4, WIDTH), nn.GRU(WIDTH, WIDTH)
            first, second = nn.Linear(WIDTH + 3 + extra, WIDTH), nn.Linear(WIDTH, WIDTH)
            self.head = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Linear(WIDTH, outputs))

        def remember(self, observation: Any, previous: Any) -> Any:
            memory = self.gru(self.encoder(torch.cat([observation, previous], -1)).relu())[0]
            return torch.cat([memory, observation], -1)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    actor, critics = Net(0, 2).to(device), nn.ModuleList([Net(1, 1), Net(1, 1)]).to(device)
    targets, log_alpha = copy.deepcopy(critics), torch.zeros((), device=device, requires_grad=True)
    groups = list(actor.parameters()), list(critics.parameters()), [log_alpha]
    optimizers = [torch.optim.Adam(group, 3e-4) for group in groups]
    rows = torch.rand(ROWS, 5, device=device)

    def descend(index: int, loss: Any) -> None:
        optimizers[index].zero_grad()
        loss.backward(inputs=groups[index])
        optimizers[index].step()

    def lowest(nets: Any, memories: list[Any], action: Any) -> Any:
        return torch.minimum(
            *(net.head(torch.cat([m, action], -1)) for net, m in zip(nets, memories, strict=True))
        )

    def update() -> None:
        window = rows[torch.randint(ROWS - LENGTH, (SEQUENCES,)) + torch.arange(LENGTH + 1)[:, None]]
        seen, stored, reward = (window[..., :3], window[..., 3:4]), window[1:, :, 3:4], window[1:, :, 4:]
        mean, log_std = actor.head(actor.remember(*seen)).chunk(2, -1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp(), validate_args=False)
        action = (sample := normal.rsample()).tanh()
        log_prob, alpha = normal.log_prob(sample) - (1 - action**2 + 1e-6).log(), log_alpha.exp().detach()
        with torch.no_grad():
            next_q = lowest(targets, [net.remember(*seen) for net in targets], action)
            target = reward + 0.99 * (next_q - alpha * log_prob)[1:]
        q = [net.head(torch.cat([net.remember(*seen)[:-1], stored], -1)) for net in critics]
        descend(1, sum(nn.functional.mse_loss(each, target) for each in q))
        with torch.no_grad():
            memories = [net.remember(*seen) for net in critics]
        descend(0, (alpha * log_prob - lowest(critics, memories, action))[:-1].mean())
        descend(2, -log_alpha * (log_prob.detach().mean() - 1))
        with torch.no_grad():
            torch._foreach_lerp_(list(targets.parameters()), groups[1], 0.005)

    def turn() -> int:
        for _ in range(updates):
            update()
        log_alpha.item()
        return updates

    serve(turn)


def fnrl_compile(agents: int) -> None:
    """Its rate is compilations a second, of the whole trainer on the built-in simple_spread."""
    import jax

    from fnrl.config.sources import load_config
    from fnrl.runs.plan import Plan
    from fnrl.training.driver import RunSpec

    def turn() -> int:
        jax.clear_caches()
        config = load_config("maddpg-spread", {"env.kwargs.N": agents, "replay.capacity": 10_000})
        Plan(config).make_driver([RunSpec(0, config.agent.numbers())]).compile(fresh=True)
        return 1

    serve(turn)
