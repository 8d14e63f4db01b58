"""The parts of `benchmarks.kill_and_resume`."""
