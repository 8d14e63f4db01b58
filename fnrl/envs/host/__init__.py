"""Envs that Python steps: Gymnasium's and PettingZoo's, alone, in pools and in workers."""
