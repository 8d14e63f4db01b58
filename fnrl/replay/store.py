"""What the trainer asks of a store of transitions. Only the store knows how its rows are laid out."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from fnrl.core.types import Array, Key, Transition, Tree


class Sample(NamedTuple):
    """A batch. `weight` (`[batch]`) scales each row's loss, and `index` is handed back to `feedback`.

    A store that draws uniformly gives `None` for both.
    """

    rows: Transition
    weight: Array | None = None
    index: Tree = None
    memory: Tree = None  # where a rollout's recurrent networks start from


class Store(Protocol):
    """Pure functions over one run's state, which is a `NamedTuple` with at least these three fields.

    rows
        All that is kept for each step, priorities included, with the axes that `time_axis` names.
        It reaches a checkpoint in pieces, through `to_arrays`.
    size
        How many time steps, from index 0, a checkpoint has to hold.
    cursor
        Where the next step goes. It and `size` are the same in all runs of a program.

    Its other fields should be small: a checkpoint holds them whole, under their own names.
    """

    @property
    def example(self) -> Transition: ...

    @property
    def on_policy(self) -> bool:
        """Whether only the current parameters may collect the rows."""

    @property
    def time_axis(self) -> int:
        """0 if arrays are `[time, env, ...]`, and 1 if they are `[env, time, ...]`."""

    def init(self) -> Tree: ...

    def add(self, state: Tree, transition: Transition) -> Tree:
        """Store one step of every parallel env."""

    def draw(self, state: Tree, key: Key) -> Sample: ...

    def look(self, state: Tree, key: Key, count: int, window: int | None, steps: Array) -> Transition:
        """A uniform draw of transitions as they were added, after `steps` of them from each env."""

    def feedback(self, state: Tree, index: Tree, result: Tree, /) -> Tree:
        """Take in a weighted sample's TD errors (`[batch]`), or the memory that follows a rollout."""

    def end_episodes(self, state: Tree, copies: Array) -> Tree:
        """Mark the newest row of the flagged `copies` as truncated."""

    def to_arrays(self, state: Tree, start: Array, length: int) -> dict[str, Array]:
        """`length` time steps from `start`, by name. The names and shapes are the stored format."""

    def from_arrays(self, state: Tree, start: Array, arrays: Mapping[str, Array]) -> Tree:
        """Put back what `to_arrays` gave."""
