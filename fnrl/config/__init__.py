"""The whole config of a run, and how it is read from files and overrides."""
