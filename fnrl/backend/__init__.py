"""What makes fnrl faster on one kind of device. benchmarks/tuning.py measures each piece alone."""
