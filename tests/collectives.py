"""Reads a compiled program's text for sums over devices that XLA's CPU runtime could run at once."""

import re

_COLLECTIVE = re.compile(r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\(")
_NAME = re.compile(r"%[\w.-]+")


def _computations(text):
    """Each one's instructions in their scheduled order, as `(name, the names it uses, is a collective)`."""
    computations = {}
    for line in text.splitlines():
        names = _NAME.findall(line)
        if line.startswith(("%", "ENTRY")):
            instructions = computations[names[0]] = []
        elif line.startswith("  ") and names and computations:
            instructions.append((names[0], names[1:], bool(_COLLECTIVE.search(line))))
    return computations


def racing_collectives(text):
    """Pairs of a loop or branch that communicates, and a later communication that does not wait for it."""
    communicating, races = set(), []
    for computation, instructions in _computations(text).items():  # a callee comes before its callers
        loops, waits_for = [], {}
        for name, uses, is_collective in instructions:
            waits_for[name] = set(uses).union(*(waits_for.get(used, ()) for used in uses))
            is_loop = not communicating.isdisjoint(uses)
            if is_collective or is_loop:
                communicating.add(computation)
                races += [(loop, name) for loop in loops if loop not in waits_for[name]]
            if is_loop:
                loops.append(name)
    assert communicating, "the program does not communicate"
    return races
