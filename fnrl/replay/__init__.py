"""Storage for transitions, in time order."""
