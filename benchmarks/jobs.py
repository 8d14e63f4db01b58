"""The jobs on which `benchmarks.speed` races every trainer, and each one as an fnrl config."""

from typing import Any, NamedTuple

WARMUP = 100  # steps of each parallel env
LEARNING_RATE = 3e-4
ROLLOUT = 128
EPOCHS = 4
DROQ_UPDATES = 20  # for each step
# For each sample of an update: how often it goes through a hidden layer of any network. A gradient is two.
_PASSES = {"sac": 16, "td3": 11.5, "ddpg": 10, "tqc": 16, "crossq": 13 + 7 / 3, "droq": 9 + 7 / 20, "dqn": 4}
# For each convolution on 84x84: its outputs' side and channels, and its window's side.
_CONVOLUTIONS = {True: ((20, 32, 8), (9, 64, 4), (7, 64, 3)), False: ((42, 16, 3), (21, 32, 3), (11, 32, 3))}


class Job(NamedTuple):
    """Float32, with two hidden layers of `width`, or none if that is 0. TQC has two critics, as SAC does.

    An off-policy job other than DroQ makes one update for `every` so many steps of all its parallel envs.
    With `nature`, a trainer's networks share one Nature CNN. Otherwise each trainer has its default CNN.
    """

    algorithm: str
    width: int
    batch: int
    steps: int  # in one of fnrl's turns on a CPU
    env: str = "Pendulum-v1"
    env_count: int = 1
    every: int = 1
    nature: bool = False

    @property
    def on_policy(self) -> bool:
        return self.algorithm in ("ppo", "pqn")

    @property
    def has_images(self) -> bool:
        return self.env in ("images", "Pong")

    @property
    def hidden(self) -> list[int]:
        return [self.width] * 2 if self.width else []

    @property
    def capacity(self) -> int:
        return 2_000 if self.has_images else 10**6

    @property
    def updates(self) -> float:
        return DROQ_UPDATES if self.algorithm == "droq" else 1 / self.every

    @property
    def sizes(self) -> str:
        layers = ["Nature CNN"] * self.nature + [f"{self.width}\N{MULTIPLICATION SIGN}{self.width}"] * bool(
            self.width
        )
        envs = [f"{self.env_count} envs"] * (self.env_count > 1)
        return ", ".join([*layers, f"batch {self.batch:,}", *envs])

    @property
    def multiplications(self) -> float:
        """For each env step, in the products that no trainer can do without, narrow layers aside."""
        if self.on_policy:  # it acts, and then trains in each epoch
            samples, encodings = 1.0, 1 + 3 * EPOCHS
            passes: float = encodings * (2 if self.algorithm == "ppo" else 1)
        else:
            samples, passes = self.batch * self.updates / self.env_count, _PASSES[self.algorithm]
            encodings = 4 if self.nature else 14
        return samples * (passes * self.width**2 + encodings * self._in_an_encoder * self.has_images)

    @property
    def _in_an_encoder(self) -> int:
        total, inputs = 0, 4 if self.env == "Pong" else 3
        for side, channels, window in _CONVOLUTIONS[self.nature]:
            total, inputs = total + (side * window) ** 2 * inputs * channels, channels
        return total + side**2 * channels * (512 if self.nature else self.width)

    def config(self, **env: Any) -> dict[str, Any]:
        """`env` replaces keys of that section."""
        source: dict[str, Any] = {"factory": "benchmarks.envs:make", "kwargs": {"name": self.env}}
        if self.env == "Pong":
            source = {"suite": "atari", "id": self.env, "kwargs": {"protocol": "noops"}}
        agent: dict[str, Any] = {"name": self.algorithm}
        network: dict[str, Any] = {"hidden": self.hidden}
        config = {"env": source | {"count": self.env_count} | env, "agent": agent, "network": network}
        if self.nature:
            network |= {"conv_style": "nature", "conv_dense": 512, "shared_encoder": self.algorithm != "dqn"}
        if self.algorithm == "ppo":
            agent |= {"rollout_length": ROLLOUT, "epochs": EPOCHS, "minibatch_size": self.batch}
            network["activation"] = "tanh"
        if self.algorithm == "pqn":
            minibatches = ROLLOUT * self.env_count // self.batch
            agent |= {"rollout_length": ROLLOUT, "epochs": EPOCHS, "minibatches": minibatches}
            agent["normalize_rewards"] = False  # as in Rejax
        if self.algorithm == "tqc":
            agent["critics"] = 2
        if self.on_policy:
            return config
        hindsight = {"hindsight": "future"} if self.env == "goal" else {}
        return config | {
            "replay": {"batch_size": self.batch, "capacity": self.capacity, **hindsight},
            "train": {"warmup": WARMUP * self.env_count, "updates_per_step": self.updates / self.env_count},
        }

    def in_jax(self) -> dict[str, Any]:
        suite = "builtin" if self.env == "Pendulum-v1" else "gymnax"
        return self.config(suite=suite, id=self.env, factory=None, kwargs={})

    def as_vector_env(self) -> dict[str, Any]:
        return self.config(factory="gymnasium:make_vec", kwargs={"id": self.env, "num_envs": self.env_count})


JOBS = {
    **{f"{name}-256": Job(name, 256, 256, 400) for name in ("sac", "td3", "ddpg")},
    **{f"{name}-64": Job(name, 64, 128, 2_000) for name in ("sac", "td3", "ddpg")},
    **{
        f"{name}-256": Job(name, 256, 256, steps)
        for name, steps in (("tqc", 400), ("crossq", 400), ("droq", 40))
    },
    "ppo-parallel": Job("ppo", 64, 2_048, 65_536, "CartPole-v1", 64),
    "ppo-hopper": Job("ppo", 64, 64, 2_048, "Hopper-v5"),
    "sac-hindsight": Job("sac", 64, 128, 800, "goal"),
    "sac-parallel": Job("sac", 64, 256, 65_536, env_count=256),
    "sac-images": Job("sac", 256, 64, 16, "images"),
    "sac-nature": Job("sac", 256, 64, 32, "images", nature=True),
    "ppo-images": Job("ppo", 64, 256, 1_024, "images", 8),
    "ppo-nature": Job("ppo", 0, 256, 1_024, "images", 8, nature=True),
    "dqn-64": Job("dqn", 64, 128, 4_000, "CartPole-v1"),
    "dqn-sparse": Job("dqn", 64, 32, 4_000, "CartPole-v1", every=4),  # the peers' defaults
    "pqn-parallel": Job("pqn", 64, 256, 65_536, "CartPole-v1", 32),
    "dqn-atari": Job("dqn", 0, 32, 200, "Pong", every=4, nature=True),
    "ppo-atari": Job("ppo", 0, 256, 1_024, "Pong", 8, nature=True),
    "sac-workers": Job("sac", 64, 256, 1_600, "slow", 16),
}
