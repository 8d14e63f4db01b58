"""Check an agent, and prove a port: move weights between torch and fnrl, and find where the two differ.

A layer map goes from fnrl's layer names to the torch module's, such as
`{"hidden_0": "fc1", "hidden_1": "fc2", "head": ["mean", "log_std"]}`. For an ensemble of critics,
give a list of modules, a list of maps, or both. torch itself is never imported here.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from fnrl.agents.contract import check_agent
from fnrl.algorithms.common.state import AgentState
from fnrl.backend.joined_arrays import join
from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.interop.torch_layers import LayerMap, as_numpy, links, params_of
from fnrl.networks.network import weights_of

__all__ = [
    "Comparison",
    "adam_moments",
    "adam_moments_from_torch",
    "check_agent",
    "compare",
    "compare_updates",
    "first_gradient",
    "from_torch",
    "gradients_from_torch",
    "to_torch",
]

Layers = LayerMap | Sequence[LayerMap]


def _members(module: Any, layers: Layers) -> list[tuple[Any, LayerMap]] | None:
    """The ensemble's members, or `None` for a single network."""
    many_modules = isinstance(module, list | tuple)
    if isinstance(layers, Mapping):
        return [(each, layers) for each in module] if many_modules else None
    return list(zip(module if many_modules else [module] * len(layers), layers, strict=True))


def _gather(module: Any, layers: Any, tensors_of: Callable[[Any], Mapping[str, Any]]) -> Tree:
    if (members := _members(module, layers)) is None:
        return params_of(tensors_of(module), layers)
    return jax.tree.map(lambda *each: np.stack(each), *(params_of(tensors_of(m), own) for m, own in members))


def from_torch(module: Any, layers: Layers) -> Tree:
    """The weights of a torch module or state dict, as fnrl's parameters.

    Args:
        module: A torch module or state dict, or for an ensemble of critics a list of them.
        layers: A layer map, or a list of them.

    Examples:
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 1))
        >>> fnrl.testing.from_torch(net, {"head": "0"})["head"]["kernel"].shape
        (3, 1)
    """
    return _gather(module, layers, lambda own: own if isinstance(own, Mapping) else own.state_dict())


def gradients_from_torch(module: Any, layers: Layers) -> Tree:
    """Each parameter's `.grad`, shaped like fnrl's parameters. A missing one counts as zero.

    Args:
        module: A torch module, or for an ensemble of critics a list of them.
        layers: A layer map, or a list of them.

    Examples:
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 1))
        >>> net(torch.ones(3)).backward()
        >>> fnrl.testing.gradients_from_torch(net, {"head": "0"})["head"]["bias"].tolist()
        [1.0]
    """
    return _gather(
        module, layers, lambda m: {n: 0 * p if p.grad is None else p.grad for n, p in m.named_parameters()}
    )


def adam_moments_from_torch(module: Any, layers: Layers, optimizer: Any) -> tuple[Tree, Tree]:
    """The first and second moments of a torch Adam, shaped like fnrl's parameters.

    Args:
        module: A torch module, or for an ensemble of critics a list of them.
        layers: A layer map, or a list of them.
        optimizer: The Adam that steps it. Before its first step the moments are zero.

    Examples:
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 1))
        >>> adam = torch.optim.Adam(net.parameters())
        >>> first, second = fnrl.testing.adam_moments_from_torch(net, {"head": "0"}, adam)
        >>> second["head"]["kernel"].shape
        (3, 1)
    """

    def moment(key: str) -> Tree:
        return _gather(
            module,
            layers,
            lambda m: {n: optimizer.state.get(p, {}).get(key, 0 * p) for n, p in m.named_parameters()},
        )

    return moment("exp_avg"), moment("exp_avg_sq")


def to_torch(params: Tree, module: Any, layers: Any) -> None:
    """Copy fnrl's parameters into a torch module, in place.

    Args:
        params: Such as `state.actor` or `state.critic`.
        module: A torch module, or for an ensemble of critics a list of them.
        layers: A layer map, or a list of them.

    Examples:
        >>> net = torch.nn.Sequential(torch.nn.Linear(3, 1))
        >>> params = {"head": {"kernel": np.ones((3, 1)), "bias": np.zeros(1)}}
        >>> fnrl.testing.to_torch(params, net, {"head": "0"})
        >>> net(torch.ones(3)).item()
        3.0
    """
    if (members := _members(module, layers)) is not None:
        if len(members) != (count := len(jax.tree.leaves(params)[0])):
            raise ConfigError(f"the parameters hold {count} networks, but {len(members)} were given")
        for index, (member, of_member) in enumerate(members):
            to_torch(take(params, index), member, of_member)
        return
    ours, tensors = named_leaves(params), module.state_dict()
    theirs = named_leaves(params_of(tensors, layers))
    if unmatched := ours.keys() ^ theirs.keys():
        path = min(unmatched)
        raise ConfigError(f"`{path}` is only in the {'parameters' if path in ours else 'layer map'}")
    for path in ours:
        if ours[path].shape != theirs[path].shape:
            raise ConfigError(f"`{path}` has shape {ours[path].shape}, but {theirs[path].shape} in torch")
    for path, names in links(layers, tensors):
        ends = np.cumsum([len(tensors[name]) for name in names])
        for name, part in zip(names, np.split(np.array(ours[path]).T, ends[:-1]), strict=True):
            tensors[name].copy_(tensors[name].new_tensor(part))


def adam_moments(state: AgentState, network: str) -> tuple[Tree, Tree]:
    """The first and second moments for an agent's `actor` or `critic`, shaped like its parameters.

    Args:
        state: An agent's.
        network: `"actor"` or `"critic"`.

    Examples:
        >>> agent, state = fnrl.load_agent("runs/sac")
        >>> first, second = fnrl.testing.adam_moments(state, "actor")
        >>> first.keys() == state.actor.keys()
        True
    """

    def moments(params: Tree, optimizer: Any) -> Any:
        if isinstance(params, tuple):  # a team's groups
            return tuple(zip(*map(moments, params, optimizer), strict=True))
        if np.ndim(optimizer.count):  # a group's agents
            return jax.vmap(moments)(params, optimizer)
        split = join(weights_of(params))[1]
        return split(optimizer.mu), split(optimizer.nu)

    return moments(getattr(state, network), getattr(state, f"{network}_optimizer"))


def first_gradient(state: AgentState, network: str, *, beta1: float = 0.9) -> Tree:
    """The gradient of a network's first step, read back from Adam's moment just after that step.

    It includes any clipping and coupled weight decay.

    Args:
        state: An agent's, after its first update.
        network: `"actor"` or `"critic"`.
        beta1: The agent's `adam_beta1`.

    Examples:
        >>> run = fnrl.train("sac-pendulum", {"train.steps": 1_001}, out="runs/one-update", progress=False)
        >>> fnrl.testing.first_gradient(fnrl.load_agent(run.out)[1], "actor")["head"]["bias"].shape
        (2,)
    """
    first_count = jax.tree.leaves(getattr(state, f"{network}_optimizer"))[0]
    if (steps := int(np.max(first_count))) != 1:
        raise ConfigError(
            f"the {network} has made {steps} steps, but its gradient can be read only after one"
        )
    return jax.tree.map(lambda moment: np.asarray(moment) / (1 - beta1), adam_moments(state, network)[0])


class Difference(NamedTuple):
    step: int | None
    name: str
    error: float


@dataclass(frozen=True)
class Comparison:
    """The error of each array at each step: the norm of the difference, over the norm of torch's."""

    errors: list[Difference]
    tolerance: float

    @property
    def largest_error(self) -> float:
        return max(each.error for each in self.errors)

    @property
    def first_difference(self) -> Difference | None:
        return next((each for each in self.errors if each.error > self.tolerance), None)

    def check(self) -> None:
        if self.first_difference:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        if not (first := self.first_difference):
            return f"equal within {self.tolerance:g}; the largest error is {self.largest_error:.1e}"
        when = "" if first.step is None else f" at step {first.step}"
        return f"`{first.name}` differs first{when}: its error is {first.error:.1e}, above {self.tolerance:g}"


def _in_layer_order(tree: Tree, prefix: str = "") -> dict[str, Any]:
    """Named leaves, with dicts in the caller's order and layers from input to head."""
    if not isinstance(tree, Mapping):
        return {f"{prefix}{name}".rstrip("."): leaf for name, leaf in named_leaves(tree).items()}

    def depth(key: Any) -> tuple[int, int, bool]:
        found = re.fullmatch(r"(image|encoder|cell|hidden|head)(_norm)?_?(\d*)", str(key))
        stages = ("image", "encoder", "cell", "hidden", "head")
        return (
            (stages.index(found[1]), int(found[3] or 0), bool(found[2])) if found else (len(stages), 0, False)
        )

    return {
        n: x
        for key in sorted(tree, key=depth)
        for n, x in _in_layer_order(tree[key], f"{prefix}{key}.").items()
    }


def _differences(ours: Tree, theirs: Tree, step: int | None) -> list[Difference]:
    left, right, found = _in_layer_order(ours), _in_layer_order(theirs), []
    if not left or left.keys() != right.keys():
        raise ConfigError(
            f"the two sides need the same arrays, but differ in {sorted(left.keys() ^ right.keys())}"
        )
    for name in left:
        a, b = (as_numpy(side[name]).astype(np.float64) for side in (left, right))
        if a.shape != b.shape:
            raise ConfigError(f"`{name}` has shape {a.shape} on one side, and {b.shape} on the other")
        error = float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0))
        found.append(Difference(step, name or "value", error if np.isfinite(error) else np.inf))
    return found


def compare(ours: Tree, theirs: Tree, tolerance: float = 1e-5) -> Comparison:
    """Compare outputs, gradients or parameters: any two pytrees of arrays or tensors.

    Args:
        ours: fnrl's side.
        theirs: torch's side, with the same names.
        tolerance: The largest relative error that counts as equal.

    Examples:
        >>> print(fnrl.testing.compare({"q": np.ones(2)}, {"q": 2 * torch.ones(2)}))
        `q` differs first: its error is 5.0e-01, above 1e-05
    """
    return Comparison(_differences(ours, theirs, None), tolerance)


def compare_updates(
    ours: Callable[[int], Tree], theirs: Callable[[int], Tree], steps: int, tolerance: float = 1e-9
) -> Comparison:
    """Makes the same updates on two sides, and finds the first array that differs.

    Args:
        ours: Given a step's number, from 1, it makes that update in fnrl and returns what is to be compared.
        theirs: The same in torch.
        steps: How many updates to make.
        tolerance: The largest relative error that counts as equal.

    Examples:
        >>> ours, theirs = (lambda step: {"w": np.full(2, step)}), (lambda step: {"w": torch.ones(2)})
        >>> print(fnrl.testing.compare_updates(ours, theirs, steps=3))
        `w` differs first at step 2: its error is 1.0e+00, above 1e-09
    """
    if steps < 1:
        raise ConfigError(f"`steps` should be at least 1, or nothing is compared, but is {steps}")
    return Comparison(
        [each for n in range(1, steps + 1) for each in _differences(ours(n), theirs(n), n)], tolerance
    )
