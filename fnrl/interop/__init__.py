"""Weights in from PyTorch, and policies out to other runtimes."""
