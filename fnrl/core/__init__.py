"""Arrays in, arrays out: the pieces that every agent is made of."""
