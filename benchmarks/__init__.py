"""Scores, speeds and stress runs that take too long to be tests."""
