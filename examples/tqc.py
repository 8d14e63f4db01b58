"""TQC is now `agent.name=tqc`. Older run folders name this module as their factory, and need it to open."""

from tests.own_agent import tqc

__all__ = ["tqc"]
