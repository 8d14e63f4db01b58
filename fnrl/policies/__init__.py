"""Trained policies: loading and saving them, acting with them, and trusting the code that they name."""
