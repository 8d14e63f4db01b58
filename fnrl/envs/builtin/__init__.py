"""Tasks written in JAX. A test holds each port step for step to its original."""
