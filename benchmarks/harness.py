"""Times contenders in turn, each in a process of its own.

A contender stays alive between its turns, so a slow spell of the machine falls on all of them alike.
"""

import functools
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
Turn = Callable[[], int]  # does some work, waits for it, and says how many steps that was
_MARK = "RESULT "
_PARENT = os.dup(1)  # the command line points standard output elsewhere while it trains
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process and the contenders share one GPU


def peer_python(folder: Path, packages: Sequence[str]) -> str:
    """The Python of an environment that holds the peers, apart from fnrl's."""
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(" ".join(packages))
    return str(python)


class Contender:
    """The parent's end of a process that runs `function(**settings)` from a benchmarks module of `tree`."""

    def __init__(
        self,
        python: str,
        target: str,
        variables: Mapping[str, str] | None = None,
        tree: Path = ROOT,
        **settings: Any,
    ) -> None:
        module, function = target.split(":")
        code = f"from benchmarks.{module} import {function}; {function}(**{settings!r})"
        environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
        environment |= variables or {}
        began = time.perf_counter()
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [python, "-c", code], stdin=pipe, stdout=pipe, text=True, cwd=tree, env=environment
        )
        self.facts = self._receive()
        self.facts["launch_seconds"] = time.perf_counter() - began

    def turn(self, name: str = "turn") -> float:
        return float(self._ask(name)["rate"])

    def finish(self) -> dict[str, Any]:
        self.facts |= self._ask("finish")
        self.process.communicate()
        return self.facts

    def _ask(self, word: str) -> dict[str, Any]:
        print(word, file=self.process.stdin, flush=True)
        return self._receive()

    def _receive(self) -> dict[str, Any]:
        for line in self.process.stdout or ():
            if line.startswith(_MARK):
                return json.loads(line.removeprefix(_MARK))
        raise RuntimeError(f"a contender failed: {self.process.args!r}")


def time_turns(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[float]]:
    """Each contender's rate in each round. A first turn only warms it up."""
    turns = [{name: each.turn() for name, each in contenders.items()} for _ in range(rounds + 1)][1:]
    return {name: [turn[name] for turn in turns] for name in contenders}


def race(contenders: Mapping[str, Contender], rounds: int = 3) -> dict[str, dict[str, Any]]:
    """Each contender's facts, with `rate` the median of its turns."""
    rates = time_turns(contenders, rounds)
    return {
        n: each.finish() | {"rate": statistics.median(rates[n]), "rates": rates[n]}
        for n, each in contenders.items()
    }


def start_together(starts: Mapping[str, Callable[[], Contender]]) -> dict[str, Contender]:
    """They compile side by side, which no turn's time includes."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return dict(zip(starts, threads.map(lambda start: start(), starts.values()), strict=True))


def send(**facts: Any) -> None:
    with open(_PARENT, "w", closefd=False) as parent:
        print(_MARK + json.dumps(facts), file=parent)


def wants_turn() -> bool:
    return sys.stdin.readline().strip() == "turn"


def send_peak_memory(**facts: Any) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    send(peak_mib=round(peak / (2**20 if sys.platform == "darwin" else 2**10)), **facts)


def serve(turn: Turn, **facts: Any) -> None:
    """The contender's end."""
    serve_each({"turn": turn}, **facts)


def serve_each(turns: Mapping[str, Turn], **facts: Any) -> None:
    send(**facts)
    while turn := turns.get(sys.stdin.readline().strip()):
        began = time.perf_counter()
        send(rate=turn() / (time.perf_counter() - began))
    send_peak_memory()


def store(name: str, **figures: Any) -> None:
    """For `benchmarks.results_page`."""
    file = RESULTS / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.5g}"))
    file.write_text(json.dumps({"machine": machine(), **rounded}) + "\n")


def median_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    """Over rounds."""
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


def machine() -> str:
    import jax

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value for key, _, value in (line.partition(": ") for line in lines)}
    # A virtual machine may give every generation one name.
    cpu = facts.get("model name", platform.processor()) + f" (family {facts.get('cpu family', 'unknown')})"
    return f"{cpu}, {os.cpu_count()} cores, device {jax.devices()[0].device_kind}, JAX {jax.__version__}"


def backend() -> str:
    import jax

    return jax.default_backend()


@functools.cache
def in_a_child(function: str) -> str:
    """`machine` or `backend`. Once a process has opened a TPU, or an exclusive GPU, its children cannot."""
    code = f"from benchmarks.harness import {function}; print({function}())"
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip()


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(table(header, rows), flush=True)


def store_table(name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Prints it too."""
    store(f"tables/{name}", header=header, rows=rows)
    print_table(header, rows)
