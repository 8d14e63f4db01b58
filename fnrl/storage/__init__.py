"""Everything on disk: the run folder, checkpoints, policy files, logs and migrations."""
