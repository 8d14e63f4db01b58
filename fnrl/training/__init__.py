"""The pure iteration and the two drivers that run it."""
