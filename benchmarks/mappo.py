"""Times `mappo-spread` against BenchMARL's MAPPO with the same sizes. Run it on an idle machine.

    python -m benchmarks.mappo

fnrl plays its built-in simple_spread. BenchMARL plays VMAS's, which steps all its copies at once in torch.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, machine, peer_python, print_table, race, send, wants_turn

PACKAGES = ["torch==2.13.0", "benchmarl==1.5.2", "vmas"]
AGENTS = 3
EPISODE = 25
ROUNDS = 5


def benchmarl(settings: dict[str, Any], rollouts: int) -> None:
    """Whole training, which pauses in a callback after every `rollouts` rollouts and their updates."""
    import torch
    from benchmarl.algorithms import MappoConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Callback, Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    steps = settings["env.count"] * settings["agent.rollout_length"]

    class Turns(Callback):
        done, began = 0, 0.0

        def on_train_end(self, *_: Any) -> None:
            if self.done % rollouts == 0:
                send(rate=rollouts * steps / (time.perf_counter() - self.began)) if self.done else send()
                if not wants_turn():
                    send()
                    sys.exit()
                self.began = time.perf_counter()
            self.done += 1

    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = EPISODE
    config = ExperimentConfig.get_from_yaml()
    config.prefer_continuous_actions = False
    config.on_policy_n_envs_per_worker = settings["env.count"]
    config.on_policy_collected_frames_per_batch = steps
    config.on_policy_n_minibatch_iters = settings["agent.epochs"]
    config.on_policy_minibatch_size = settings["agent.minibatch_size"] // AGENTS  # it counts joint steps
    config.evaluation = config.create_json = False
    config.loggers = []
    model = MlpConfig(
        num_cells=settings["network.hidden"], layer_class=torch.nn.Linear, activation_class=torch.nn.Tanh
    )
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(task, MappoConfig.get_from_yaml(), model, 0, config, model)
        experiment.callbacks = [Turns()]  # the constructor would try to pickle it
        experiment.run()


def main() -> None:
    from benchmarks.peers import TORCH_TUNINGS, at_its_best
    from fnrl.config.sources import load_config

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-benchmarl", help="where to install it")
    python = peer_python(parser.parse_args().peers, PACKAGES)
    settings = load_config("mappo-spread").flat()
    theirs = at_its_best("BenchMARL", python, "mappo:benchmarl", TORCH_TUNINGS, settings=settings, rollouts=4)
    ours = Contender(
        sys.executable, "contenders:fnrl_turns", config="mappo-spread", overrides={}, steps=64_000
    )
    results = race({"fnrl": ours} | theirs, ROUNDS)
    rows = []
    for name, own in results.items():
        ratio = statistics.median(a / b for a, b in zip(results["fnrl"]["rates"], own["rates"], strict=True))
        rows.append((name, f"{own['rate']:,.0f}", f"{ratio:.2f}x"))
    print(f"{machine()}. Medians of {ROUNDS}.\n")
    print_table(("MAPPO on simple_spread", "joint steps/s", "fnrl is"), rows)


if __name__ == "__main__":
    main()
