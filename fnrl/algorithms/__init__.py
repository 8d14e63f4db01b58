"""The algorithms, each in one file with its settings, `init`, `act`, losses and `update`."""
