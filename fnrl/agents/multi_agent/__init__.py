"""A team of agents, as a combinator over any algorithm."""
