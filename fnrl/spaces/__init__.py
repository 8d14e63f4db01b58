"""Observation and action spaces, a team's tasks, and their stored form."""
