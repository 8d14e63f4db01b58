"""From an algorithm to an `Agent`, which speaks in the env's own units."""
