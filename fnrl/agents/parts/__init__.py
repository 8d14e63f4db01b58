"""What an algorithm is given to work with. Each part is chosen once, in its file's `algorithm`."""
