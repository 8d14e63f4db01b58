"""All tuning for a backend. None of it changes a result beyond rounding."""
