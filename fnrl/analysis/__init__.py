"""Reading runs, statistics and plots."""
