"""What happens to observations and rewards on their way to an algorithm."""
