"""`init`, `act` and `update` for each family of algorithms."""
