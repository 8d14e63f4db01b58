"""Encoder, memory cell and head: the only package that imports flax."""
