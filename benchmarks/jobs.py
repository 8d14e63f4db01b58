"""The jobs on which `benchmarks.speed` races every trainer, and each one as an fnrl config."""

from typing import Any, NamedTuple

WARMUP = 100  # steps of each env copy
LEARNING_RATE = 3e-4
ROLLOUT = 128
EPOCHS = 4
DROQ_UPDATES = 20  # for each step


class Job(NamedTuple):
    """Float32, with two hidden layers, and two critics unless it is DDPG or PPO.

    An off-policy job other than DroQ makes one update for each step of all its copies.
    """

    algorithm: str
    width: int
    batch: int
    steps: int  # in one of fnrl's turns on a CPU
    env: str = "Pendulum-v1"
    copies: int = 1

    @property
    def capacity(self) -> int:
        return 2_000 if self.env == "images" else 10**6

    @property
    def updates(self) -> int:
        return DROQ_UPDATES if self.algorithm == "droq" else 1

    def config(self, **env: Any) -> dict[str, Any]:
        """`env` replaces keys of that section."""
        config: dict[str, Any] = {
            "env": {"factory": "benchmarks.envs:make", "kwargs": {"name": self.env}, "count": self.copies}
            | env,
            "agent": {"name": self.algorithm},
            "network": {"hidden": [self.width, self.width]},
        }
        if self.algorithm == "ppo":
            config["agent"] |= {"rollout_length": ROLLOUT, "epochs": EPOCHS, "minibatch_size": self.batch}
            config["network"]["activation"] = "tanh"
            return config
        if self.algorithm == "tqc":
            config["agent"]["critics"] = 2
        return config | {
            "replay": {"batch_size": self.batch, "capacity": self.capacity},
            "train": {"warmup": WARMUP * self.copies, "updates_per_step": self.updates / self.copies},
        }

    def in_jax(self) -> dict[str, Any]:
        suite = "builtin" if self.env == "Pendulum-v1" else "gymnax"
        return self.config(suite=suite, id=self.env, factory=None, kwargs={})

    def as_vector_env(self) -> dict[str, Any]:
        return self.config(factory="gymnasium:make_vec", kwargs={"id": self.env, "num_envs": self.copies})


JOBS = {
    **{f"{name}-256": Job(name, 256, 256, 400) for name in ("sac", "td3", "ddpg")},
    **{f"{name}-64": Job(name, 64, 128, 2_000) for name in ("sac", "td3", "ddpg")},
    **{
        f"{name}-256": Job(name, 256, 256, steps)
        for name, steps in (("tqc", 400), ("crossq", 400), ("droq", 40))
    },
    "ppo-parallel": Job("ppo", 64, 2_048, 65_536, "CartPole-v1", 64),
    "sac-parallel": Job("sac", 64, 256, 65_536, copies=256),
    "sac-images": Job("sac", 256, 64, 16, "images"),
    "sac-workers": Job("sac", 64, 256, 1_600, "slow", 16),
}
