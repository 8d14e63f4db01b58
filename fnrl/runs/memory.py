"""How much memory a config needs at its peak, and whether there is that much."""

import logging
from dataclasses import dataclass

import jax

from fnrl.backend.compiling import scratch_bytes
from fnrl.config.schema import Config
from fnrl.core.trees import byte_size
from fnrl.errors import ConfigError
from fnrl.evaluation.evaluator import check_episodes
from fnrl.replay.transitions import example_transition
from fnrl.storage.replay_files import piece_bytes
from fnrl.training.iteration import Iteration
from fnrl.training.memory_limits import host_memory_limit
from fnrl.training.placement import Placement

log = logging.getLogger("fnrl")
# Far beyond any use. Larger values are slips of the hand, which would stall the machine before they failed.
_MOST_BATCH_ROWS = 2**24
_MOST_JAX_COPIES = 2**22
_MOST_HOST_COPIES = 2**20
# A piece of replay on its way to disk lies in a buffer, in the compressor and in the file's writer.
_COPIES_OF_A_PIECE = 4


def in_units(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def accelerator_limit() -> int | None:
    """The bytes of one device, or `None` on a CPU, whose devices share the host's memory."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else None


def memory_limit() -> int:
    """Of all accelerators together, or of all the job's machines."""
    limit = accelerator_limit()
    return limit * jax.device_count() if limit else host_memory_limit() * jax.process_count()


def _check_size(key: str, size: int, most: int) -> None:
    if size > most:
        raise ConfigError(f"{key} should be at most {most:,}, but is {size:,}")


def check_sizes(config: Config) -> None:
    """The limits that need no env and no trace."""
    check_episodes(config.eval.episodes)
    _check_size("`replay.batch_size`", config.replay.batch_size, _MOST_BATCH_ROWS)
    _check_size(
        "`env.count`", config.env.count, _MOST_HOST_COPIES if config.env.on_host else _MOST_JAX_COPIES
    )


def check_data_fits(size: int) -> None:
    """Before a dataset is loaded. It lies on the host, and on each accelerator."""
    limit = min(filter(None, (host_memory_limit(), accelerator_limit())))
    if size > limit:
        raise ConfigError(f"`replay.data` takes {in_units(size)}, but there is {in_units(limit)} of memory")


@dataclass(frozen=True)
class Peak:
    """In bytes: on the fullest device, and on the host beside it. Python, JAX and the envs come on top."""

    device: int
    host: int


class MemoryEstimate:
    """A seed lives on one device, unless `train.data_parallel` splits its replay, parallel envs and batch."""

    def __init__(self, config: Config, iteration: Iteration) -> None:
        self._config = config
        self._iteration = iteration
        self._placement = Placement(config.seeds, config.train.data_parallel)
        self._shards = self._placement.devices_per_run
        self.replay_bytes = byte_size(jax.eval_shape(iteration.store.init))  # of one seed

    def peak(self, scratch: int) -> Peak:
        """While a program runs that takes `scratch` bytes on a device, or while a checkpoint is written."""
        iteration = self._iteration
        moves_replay = self._config.replay.save or iteration.on_policy
        piece = piece_bytes(self.replay_bytes * self._placement.slots) if moves_replay else 0
        device = self._held(self._agent_bytes) + max(scratch, piece)
        # Each process gathers all seeds' state but replay, and the leader encodes it.
        saving = (
            2 * self._config.seeds * (self._agent_bytes + self._copies_bytes) + _COPIES_OF_A_PIECE * piece
        )
        if accelerator_limit():
            return Peak(device, saving)
        return Peak(device, device * self._local_devices + saving)

    def scratch_of_updates(self) -> int:
        """For when no driver is compiled. It compiles one run's update."""
        update = byte_size(self._iteration.sample_shapes) + scratch_bytes(
            self._iteration.updater.traced.lower().compile()
        )
        return self._placement.per_device * update // self._shards

    def describe(self, scratch: int) -> str:
        peak = self.peak(scratch)
        places = f"{in_units(peak.host)} on the host"
        if accelerator_limit():
            places = f"{in_units(peak.device)} on a device and {places}"
        return f"a peak of about {places}; replay takes {in_units(self.replay_bytes * self._config.seeds)}"

    def check(self) -> None:
        """Refuses what cannot fit, before anything is compiled."""
        self._require(self._held(0))  # before the networks are traced
        batch = self._placement.per_device * byte_size(self._iteration.sample_shapes) // self._shards
        self._require(self._held(self._agent_bytes) + (0 if self._iteration.on_policy else batch))

    def warn_of_peak(self, scratch: int) -> None:
        """The system may find the memory after all, so the run still starts."""
        peak = self.peak(scratch)
        for place, needed, limit in (
            ("a device", peak.device, accelerator_limit()),
            ("the host", peak.host, host_memory_limit()),
        ):
            if limit and needed > limit:
                log.warning(
                    "At its peak this run may need %s on %s, which has %s. %s",
                    *(in_units(needed), place, in_units(limit), self._advice),
                )

    @property
    def _agent_bytes(self) -> int:
        return byte_size(self._iteration.agent_shapes)

    @property
    def _copies_bytes(self) -> int:
        """One step of every parallel env."""
        return self._iteration.copies * byte_size(example_transition(self._iteration.task))

    @property
    def _local_devices(self) -> int:
        return sum(device.process_index == jax.process_index() for device in self._placement.devices)

    @property
    def _advice(self) -> str:
        keys = (
            "`agent.rollout_length`" if self._config.on_policy else "`replay.capacity`, `replay.batch_size`"
        )
        advice = f"Lower {keys}, `env.count`, `seeds` or `network.hidden`."
        if accelerator_limit():
            advice += " JAX takes 75% of a GPU, unless `XLA_PYTHON_CLIENT_MEM_FRACTION=0.95` gives it more."
        return advice

    def _held(self, agent_bytes: int) -> int:
        """What stays on one device between updates."""
        of_a_seed = agent_bytes + (self.replay_bytes + self._copies_bytes) // self._shards
        data = self._iteration.data
        return self._placement.per_device * of_a_seed + (byte_size(data.state) if data else 0)

    def _require(self, on_a_device: int) -> None:
        if limit := accelerator_limit():
            needed = on_a_device
            place = f"each device would hold {self._placement.per_device} seed(s), which need"
        else:
            limit = host_memory_limit()
            needed = on_a_device * self._local_devices
            place = f"{self._config.seeds} seed(s) need"
        if needed > limit:
            raise ConfigError(
                f"{place} {in_units(needed)}, but there is {in_units(limit)}. "
                f"A seed's replay takes {in_units(self.replay_bytes)}. {self._advice}"
            )
