"""Envs written in JAX, and adapters from other packages' to fnrl's protocol."""
