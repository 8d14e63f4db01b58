"""Envs behind two protocols: stepped on the host, or written in JAX."""
