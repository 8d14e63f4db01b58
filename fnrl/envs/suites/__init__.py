"""Adapters from other packages' JAX envs to fnrl's protocol. Each counts the time limit itself."""
