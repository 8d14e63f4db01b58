"""Many runs that answer one question: a benchmark, and a search of hyperparameters."""
