"""Things built on fnrl's public names alone. Tests run each of them."""
