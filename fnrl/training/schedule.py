"""When updates happen: a pure function of the iteration, in exact integers."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Schedule:
    """An iteration steps all `copies` once."""

    copies: int
    warmup: int
    every: int
    ratio: Fraction
    paused_until: int = 0  # an iteration; replay that was not saved refills first
    random_warmup: bool = True

    def iterations_for(self, steps: int) -> int:
        return -(-steps // self.copies)

    def updates_by(self, iteration: int) -> int:
        """How many updates are due once `iteration` iterations are done."""
        steps = max(iteration * self.copies - self.warmup, 0) // self.every * self.every
        return steps * self.ratio.numerator // self.ratio.denominator

    def is_random(self, iteration: int) -> bool:
        """Whether the action that follows `iteration` iterations is a random one of the warm-up."""
        return self.random_warmup and iteration * self.copies < self.warmup

    def step_plan(self, iteration: int) -> tuple[int, bool]:
        """The updates that end iteration number `iteration`, and whether the next action is random."""
        due = self.updates_by(iteration) - self.updates_by(iteration - 1)
        return due if iteration > self.paused_until else 0, self.is_random(iteration)

    def next_multiple(self, iteration: int, steps: int) -> int:
        """The first later iteration that reaches a multiple of `steps`."""
        return self.iterations_for((iteration * self.copies // steps + 1) * steps)

    def reaches_multiple(self, iteration: int, steps: int) -> bool:
        return steps > 0 and iteration > 0 and self.next_multiple(iteration - 1, steps) == iteration
