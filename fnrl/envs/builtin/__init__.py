"""Tasks written in JAX, each held step for step to its original by a test."""
