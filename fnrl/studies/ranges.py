"""The ranges of a search, as users write them: `loguniform(1e-5,1e-2)`."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fnrl.config.yaml_text import parse_yaml
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

KINDS = ("uniform", "loguniform", "int", "logint", "choice")
_CALL = re.compile(r"\s*([A-Za-z_]+)\s*\((.*)\)\s*", re.DOTALL)


class Range(NamedTuple):
    """Optuna draws a number from it, which for a choice is an index."""

    kind: str
    arguments: list[Any]

    def distribution(self) -> Any:
        from optuna import distributions

        if self.kind == "choice":
            return distributions.CategoricalDistribution(range(len(self.arguments)))
        kind = distributions.IntDistribution if "int" in self.kind else distributions.FloatDistribution
        return kind(*self.arguments, log=self.kind.startswith("log"))

    def value(self, drawn: Any) -> Any:
        return self.arguments[drawn] if self.kind == "choice" else drawn

    def probes(self) -> list[Any]:
        """Values that show whether its key takes the whole range."""
        if self.kind == "choice" or "int" in self.kind:
            return self.arguments
        low, high = self.arguments
        return [low + (high - low) / math.pi, low, high]


def is_range(value: object) -> bool:
    return isinstance(value, str) and bool(_CALL.fullmatch(value))


def _parse(key: str, text: str) -> Range:
    found = _CALL.fullmatch(text)
    assert found
    kind = found[1].lower()
    if kind not in KINDS:
        raise ConfigError(
            f"`{key}`: a range is one of {', '.join(KINDS)}, not `{kind}`.{suggestion(kind, KINDS)}"
        )
    arguments = parse_yaml(f"[{found[2]}]", f"the range of `{key}`")
    if kind == "choice":
        if len(arguments) < 2:
            raise ConfigError(f"`{key}`: `choice` needs two values or more")
        return Range(kind, arguments)
    types = (int,) if "int" in kind else (int, float)
    are_numbers = [type(number) in types for number in arguments] == [True, True]
    if (
        not are_numbers
        or not (0 if kind.startswith("log") else -math.inf) < arguments[0] < arguments[1] < math.inf
    ):
        numbers = "whole numbers" if "int" in kind else "numbers"
        above = ", both above 0" * kind.startswith("log")
        raise ConfigError(
            f"`{key}`: `{kind}` takes two {numbers}, the lower first{above}, but got `{found[2]}`"
        )
    return Range(kind, arguments)


def split_ranges(settings: Mapping[str, Any]) -> tuple[dict[str, Range], dict[str, Any]]:
    """The ranges, and the settings that are the same in every trial."""
    ranges = {key: _parse(key, value) for key, value in settings.items() if is_range(value)}
    if not ranges:
        raise ConfigError(
            "a search needs a range, such as 'agent.actor_lr=loguniform(1e-5,1e-2)' or "
            "'agent.gamma=choice(0.9,0.99)'"
        )
    keys = [one.strip() for key in settings for one in key.split(",")]
    for key in (one.strip() for tied in ranges for one in tied.split(",")):
        if key in ("seed", "seeds") or key.startswith("eval.") or keys.count(key) > 1:
            why = (
                "is given twice" if keys.count(key) > 1 else "decides how trials are scored, and has no range"
            )
            raise ConfigError(f"`{key}` {why}")
    return ranges, {key: value for key, value in settings.items() if key not in ranges}


def as_overrides(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keys with commas between them share one value."""
    return {one.strip(): value for key, value in values.items() for one in key.split(",")}
