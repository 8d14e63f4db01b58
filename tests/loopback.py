"""`python -m tests.loopback ARGUMENTS` is the command line, with every socket of a job kept on loopback."""

import functools
import os
import socket
import subprocess
import sys
from pathlib import Path


def start_job(words, processes=2, devices=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", str(processes)]
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), "JAX_NUM_CPU_DEVICES": str(devices)}
    environment["JAX_PLATFORMS"] = "cpu"
    command = [sys.executable, "-m", "tests.loopback", "train", *words, *flags, "--process-id"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    homes = [str(Path(f"home-{index}").resolve()) for index in range(processes)]  # as on separate machines
    environment = {key: value for key, value in environment.items() if not key.startswith("XDG_")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return [
        subprocess.Popen([*command, str(index)], env=environment | {"HOME": home}, **pipes)
        for index, home in enumerate(homes)
    ]


def finish(job):
    """Each process's exit status and output."""
    try:
        return [(process.communicate(timeout=400)[0], process.returncode)[::-1] for process in job]
    finally:
        for process in job:
            process.kill()


if __name__ == "__main__":
    from jax._src.lib import _jax

    from fnrl.cli import main

    # JAX gives Gloo no address, and it would listen on whatever the host's name resolves to.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    sys.exit(main())
