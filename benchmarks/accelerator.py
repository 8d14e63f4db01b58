"""SAC updates a second in fnrl and in torch, on JAX's default device, for `benchmarks.gpu`.

fnrl's rows are whole training, env steps included. torch's are updates alone, on the same device.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.harness import Contender, in_a_child, race, serve, table

BATCH_OF_COPIES = {1: 256, 1024: 4096}
ONE_GRAPH = "compiled, one CUDA graph"


def torch_sac(batch: int, kind: str, updates: int) -> None:
    """Replay lies on the device, Adam is fused, and the compiled losses use CUDA graphs.

    The fastest `kind` captures the whole update, with compiled losses, as one CUDA graph.
    """
    import copy

    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default on a GPU

    def mlp(inputs: int, outputs: int) -> nn.Module:
        layers = nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, outputs)
        return nn.Sequential(*layers).to(device)

    actor, critics = mlp(3, 2), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
    targets, log_alpha = copy.deepcopy(critics), torch.zeros((), device=device, requires_grad=True)
    groups = list(critics.parameters()), [*actor.parameters(), log_alpha]
    optimizers = [torch.optim.Adam(group, 3e-4, fused=True, capturable=kind == ONE_GRAPH) for group in groups]
    rows = torch.rand(100_000, 8, device=device)

    def sample(observation: Any) -> tuple[Any, Any]:
        mean, log_std = actor(observation).chunk(2, -1)
        noise, log_std = torch.randn_like(mean), log_std.clamp(-20, 2)
        action = (mean + log_std.exp() * noise).tanh()
        return action, -0.5 * noise**2 - log_std - 0.919 - (1 - action**2 + 1e-6).log()

    def soft_value(nets: Any, observation: Any) -> tuple[Any, Any]:
        action, log_prob = sample(observation)
        q = torch.minimum(*(net(torch.cat([observation, action], -1)) for net in nets))
        return q - log_alpha.exp().detach() * log_prob, log_prob

    def critic_loss(drawn: Any) -> Any:
        with torch.no_grad():
            target = drawn[:, 4:5] + 0.99 * soft_value(targets, drawn[:, 5:])[0]
        return sum(nn.functional.mse_loss(net(drawn[:, :4]), target) for net in critics)

    def actor_loss(drawn: Any) -> Any:
        value, log_prob = soft_value(critics, drawn[:, :3])
        return -value.mean() - log_alpha * (log_prob.detach().mean() - 1)

    mode = "reduce-overhead" if (device, kind) == ("cuda", "compiled") else None
    losses = [
        torch.compile(f, mode=mode, fullgraph=True) if kind != "eager" else f
        for f in (critic_loss, actor_loss)
    ]

    def update() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        drawn = rows[torch.randint(len(rows), (batch,), device=device)]
        for loss, group, optimizer in zip(losses, groups, optimizers, strict=True):
            optimizer.zero_grad()
            loss(drawn).backward(inputs=group)
            optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(targets.parameters()), groups[0], 0.005)

    step = update
    if kind == ONE_GRAPH:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # compiles, and makes Adam's state
                update()
        with torch.cuda.graph(graph, stream=stream):
            update()
        step, updates = graph.replay, 5 * updates
    step()

    def turn() -> int:
        before = log_alpha.item()
        for _ in range(updates):
            step()
        assert abs(log_alpha.item() - before) > 0, "the updates should move alpha, and keep it finite"
        return updates

    serve(turn, device=device)


def contenders(copies: int, batch: int, updates: int) -> dict[str, tuple[str, dict[str, Any]]]:
    config = {"env": {"suite": "builtin", "id": "Pendulum-v1", "count": copies}, "agent": {"name": "sac"}}
    common = {"replay.batch_size": batch, "train.warmup": copies, "train.updates_per_step": 1 / copies}
    variants = {"": {}, ", bfloat16": {"network.compute_dtype": "bfloat16"}, ", 8 seeds": {"seeds": 8}}
    return {
        f"torch, {kind}": (
            "accelerator:torch_sac",
            {"batch": batch, "kind": kind, "updates": updates},
        )
        for kind in ("eager", "compiled", *[ONE_GRAPH] * (in_a_child("backend") == "gpu"))
    } | {
        f"fnrl{name}": (
            "contenders:fnrl_turns",
            {"config": config, "overrides": common | own, "steps": 8 * updates * copies},
        )
        for name, own in variants.items()
    }


def against_torch(copies: int, batch: int, updates: int) -> str:
    jobs = contenders(copies, batch, updates)
    with ThreadPoolExecutor() as threads:  # they compile side by side, and are then timed in turn
        starting = {n: threads.submit(Contender, sys.executable, t, **s) for n, (t, s) in jobs.items()}
    results = race({name: each.result() for name, each in starting.items() if not each.exception()})
    rates = {name: own["rate"] / (copies if name.startswith("fnrl") else 1) for name, own in results.items()}
    fastest_torch = max((rate for name, rate in rates.items() if name.startswith("torch")), default=None)
    rows = [
        (
            name,
            results[name].get("device", in_a_child("backend")),
            f"{rate:,.1f}",
            f"{rate / fastest_torch:.2f}x" if fastest_torch else "",
        )
        for name, rate in rates.items()
    ]
    rows += [(name, "", "failed to start", "") for name in jobs if name not in results]
    return table(
        (f"256x256, batch {batch}, {copies} env(s)", "on", "updates/s", "against the fastest torch"), rows
    )
