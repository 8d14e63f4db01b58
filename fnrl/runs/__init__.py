"""The outer loop, and the run folder that it writes."""
