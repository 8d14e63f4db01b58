"""The actions of every copy's current episode, from which a checkpoint's episodes are played again."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

from fnrl.core.trees import take
from fnrl.core.types import Tree

LONGEST_REPLAY = 100_000  # steps of one episode; an endless one must not fill the memory


class ActionLog:
    """It keeps whole batches, so a step costs nothing for each copy. Rows are cut out for a checkpoint."""

    def __init__(self) -> None:
        self._batches: deque[Tree] = deque(maxlen=LONGEST_REPLAY)
        self._restored: dict[int, tuple[int, Sequence[Tree]]] = {}

    def note(self, actions: Tree) -> None:
        """`actions` has a leading axis of copies, and must not change afterwards."""
        self._batches.append(actions)

    def restore(self, copy: int, steps: int, actions: Sequence[Tree]) -> None:
        """The copy's episode is `steps` old, and these were its last actions."""
        self._restored[copy] = (steps, actions)

    def end_episode(self, copy: int) -> None:
        self._restored.pop(copy, None)

    def keep_last(self, steps: int) -> None:
        while len(self._batches) > steps:
            self._batches.popleft()

    def of_episode(self, copy: int, steps: int) -> list[Tree]:
        """In order, for an episode that is `steps` old. A very long one has lost its first actions."""
        restored_steps, restored = self._restored.get(copy, (0, ()))
        newest_first = [
            take(batch, copy) for batch in islice(reversed(self._batches), steps - restored_steps)
        ]
        return [*restored, *reversed(newest_first)][-LONGEST_REPLAY:]
