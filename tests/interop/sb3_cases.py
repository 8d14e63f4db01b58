"""Random Stable-Baselines3 models, and whether imports act the same: python -m tests.interop.sb3_cases"""

import collections
import copy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import fnrl
import tests.conftest  # noqa: F401 (its XLA flags shorten the compiling)
from tests.toy_envs import Spaces

ALGORITHMS = {
    "sac": sb3.SAC,
    "td3": sb3.TD3,
    "ddpg": sb3.DDPG,
    "tqc": sb3_contrib.TQC,
    "crossq": sb3_contrib.CrossQ,
    "ppo": sb3.PPO,
    "a2c": sb3.A2C,
}
PRESETS = {"td3": "sb3-td3", "ddpg": "sb3-ddpg", "ppo": "sb3-ppo", "a2c": "sb3-ppo"}


class Scaled(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations) / 8


def pick(generator, *options, rare=()):
    pool = rare if rare and generator.random() < 0.08 else options
    return pool[generator.integers(len(pool))]


def random_part(generator):
    return pick(
        generator,
        Box(-2, 2, (3,)),
        Box(90, 110, (2, 2), np.float64),
        Box(0, 255, (4,), np.uint8),
        Box(-5, 5, (2,), np.int64),
        Discrete(3),
        MultiDiscrete([2, 3]),
        MultiBinary(3),
        rare=(Box(0, 255, (8, 8), np.uint8), Box(0, 255, (3, 2, 2), np.uint8)),
    )


def random_spaces(generator, on_policy):
    """The model's two spaces, and the env's. A Dict's keys come in another order there."""
    theirs = ours = random_part(generator)
    if generator.random() < 0.45:
        parts = [(key, random_part(generator)) for key in "cab"]
        theirs, ours = Dict(parts), Dict([parts[index] for index in generator.permutation(3)])
    low = np.float32(generator.uniform(-3, 1, 2))
    actions = pick(generator, Box(-1, 1, (2,)), Box(low, low + np.float32([0.5, 4])))
    if on_policy:
        actions = pick(
            generator,
            actions,
            Discrete(3),
            MultiDiscrete([2, 3]),
            MultiBinary(3),
            rare=[Discrete(3, start=1)],
        )
    return theirs, actions, ours, pick(generator, actions, rare=[Box(-7, 7, (2,))])


def random_options(generator, name, observations, actions):
    on_policy = name in ("ppo", "a2c")
    sizes = pick(generator, [6], [5, 4], {"pi": [4], "vf" if on_policy else "qf": [3, 5]}, rare=[[]])
    policy = {"net_arch": sizes}
    if generator.random() < 0.6:
        policy["activation_fn"] = pick(
            generator, nn.ReLU, nn.Tanh, nn.ELU, nn.SiLU, rare=[nn.LeakyReLU, nn.GELU]
        )
    if not isinstance(observations, Dict) and generator.random() < 0.05:
        policy["features_extractor_class"] = Scaled
    options = {"policy_kwargs": policy} | ({} if on_policy else {"buffer_size": 8})
    if name not in ("td3", "ddpg") and isinstance(actions, Box) and generator.random() < 0.35:
        options["use_sde"] = True
        policy |= (
            pick(generator, {}, rare=[{"squash_output": True}])
            if on_policy
            else {"clip_mean": pick(generator, 2.0, 0.3, 0.0)}
        )
    if not on_policy:
        policy["n_critics"] = pick(generator, 1, 2, 3)
    if name == "crossq":
        policy |= pick(generator, {}, {}, {"batch_norm": False}, rare=[{"batch_norm_eps": 0.1}])
    return options


def normalized(generator, env):
    space = env.observation_space
    boxes = [key for key, part in space.items() if isinstance(part, Box)] if isinstance(space, Dict) else None
    if not (boxes or isinstance(space, Box)) or generator.random() < 0.5:
        return None
    options = {"epsilon": pick(generator, 1e-8, 0.1), "clip_obs": pick(generator, 10, rare=[1])}
    env = VecNormalize(env, norm_obs_keys=boxes and pick(generator, boxes, rare=[boxes[:1]]), **options)
    for _ in range(20):
        env.seed(int(generator.integers(1000)))
        env.reset()  # which feeds the statistics
    return env


def outcome(seed, folder):
    """`same`, or the refusal's message. It fails if the import is accepted and acts differently."""
    generator = np.random.default_rng(seed)
    name = pick(generator, *ALGORITHMS)
    observations, actions, our_observations, our_actions = random_spaces(generator, name in ("ppo", "a2c"))
    with warnings.catch_warnings(action="ignore"):
        # VecNormalize changes a Dict space of pictures in place.
        env = DummyVecEnv([partial(Spaces, copy.deepcopy(observations), actions)])
        env.seed(seed)
        actions.seed(seed)
        wrapper = normalized(generator, env)
        kind = "MultiInputPolicy" if isinstance(observations, Dict) else "MlpPolicy"
        try:
            options = random_options(generator, name, observations, actions)
            model = ALGORITHMS[name](kind, wrapper or env, seed=seed, device="cpu", **options)
        except (ValueError, RuntimeError, AssertionError):  # such as a picture that is too small for its CNN
            return None
    with torch.no_grad():  # as after training, no bias is 0 and no running statistic is neutral
        for key, tensor in model.policy.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(
                    0.5 + torch.rand_like(tensor) if "ra_var" in key else 0.4 * torch.randn_like(tensor)
                )
    model.save(folder / "model.zip")
    if wrapper:
        wrapper.save(folder / "vec_normalize.pkl")

    overrides = {"env.factory": partial(Spaces, our_observations, our_actions)}
    try:
        result = fnrl.import_torch(
            folder / "model.zip", PRESETS.get(name, "sb3-sac"), overrides, out=folder / "run"
        )
    except fnrl.ConfigError as error:
        return str(error)
    policy = result.policy()
    observations.seed(seed)
    for _ in range(10):
        raw = observations.sample()
        expected, _ = model.predict(wrapper.normalize_obs(raw) if wrapper else raw, deterministic=True)
        np.testing.assert_allclose(
            policy.act(raw, {})[0], expected, atol=1e-4, rtol=1e-4, err_msg=f"case {seed}"
        )
    return "same"


def outcomes(seeds):
    """Of those models that Stable-Baselines3 itself accepts."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            if found := outcome(seed, Path(folder)):
                yield found.replace(folder, "")


if __name__ == "__main__":
    import itertools

    counts = collections.Counter(found[:60] for found in itertools.islice(outcomes(itertools.count()), 200))
    print(f"{counts.pop('same')} of 200 act the same, and {counts.total()} are refused:")
    for message, count in counts.most_common():
        print(f"{count:4} {message}")
