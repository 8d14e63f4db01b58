"""Ordinary PyTorch implementations, written from the papers. Nothing here imports fnrl."""
