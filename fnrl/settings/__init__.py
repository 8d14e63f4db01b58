"""The base of the config classes, and loading the code that a config names."""
