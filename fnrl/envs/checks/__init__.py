"""The trial of an env before training."""
