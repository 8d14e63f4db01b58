"""Shows an agent's settings as keywords, to `help` and to editors. The config classes are their one source.

After changing a setting, run `python -m fnrl.agents.signatures` to rewrite constructors.pyi.
"""

import inspect
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from fnrl.agents.config import AGENT_CONFIGS
from fnrl.agents.parsing import parse_settings
from fnrl.networks.config import NetworkConfig

Constructor = TypeVar("Constructor", bound=Callable[..., object])
STUB = Path(__file__).with_name("constructors.pyi")
_STUB_HEAD = """\
# Written by `python -m fnrl.agents.signatures`.
# fmt: off
# ruff: noqa: E501
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from gymnasium import Space

from fnrl.agents.base import Agent
"""


class _Source(str):
    """A type that a signature prints as it is written."""

    def __repr__(self) -> str:
        return str(self)


def _type_name(annotation: object) -> str:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(map(_type_name, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is tuple:
        return f"Sequence[{_type_name(arguments[0])}]"
    if origin is dict:
        return f"Mapping[str, {_type_name(arguments[1])}]"
    if annotation is Any:  # a `Reference`
        return "str | Callable[..., object]"
    assert isinstance(annotation, type)
    return "None" if annotation is type(None) else annotation.__name__


def _settings(name: str) -> list[tuple[inspect.Parameter, FieldInfo]]:
    kind = AGENT_CONFIGS[name]
    of_agent, of_network = parse_settings({"name": name}, {})
    defaults = dict(of_agent) | dict(of_network)
    fields = {
        key: field for key, field in kind.model_fields.items() if key != "name"
    } | NetworkConfig.model_fields
    return [
        (
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=defaults[key],
                annotation=_Source(_type_name(field.annotation)),
            ),
            field,
        )
        for key, field in fields.items()
    ]


def with_settings(constructor: Constructor) -> Constructor:
    """Spells out `**settings` in the signature and docstring of the constructor that has an agent's name."""
    signature = inspect.signature(constructor)
    *spaces, _ = signature.parameters.values()
    settings = _settings(constructor.__name__)
    parameters = [*spaces, *(parameter for parameter, _ in settings)]
    vars(constructor)["__signature__"] = signature.replace(parameters=parameters)
    lines = [
        str(constructor.__doc__),
        "",
        "Keywords, which are the keys of a config's `agent` and `network`:",
        "",
    ]
    for parameter, field in settings:
        lines += textwrap.wrap(
            f"{parameter.name}={parameter.default!r}: {field.description}", 100, subsequent_indent="    "
        )
    constructor.__doc__ = "\n".join(lines)
    return constructor


def stub() -> str:
    from fnrl.agents import constructors

    lines = [_STUB_HEAD]
    for name in AGENT_CONFIGS:
        if name == "custom":
            continue
        constructor = getattr(constructors, name)
        lines.append(f"def {name}(")
        for index, parameter in enumerate(inspect.signature(constructor).parameters.values()):
            if index == 2:
                lines.append("    *,")
            lines.append(f"    {_written(parameter)},")
        lines += [") -> Agent:", f'    """{constructor.__doc__.splitlines()[0]}"""', ""]
    return "\n".join(lines)


def _written(parameter: inspect.Parameter) -> str:
    text = str(parameter).replace("gymnasium.spaces.space.", "").replace("collections.abc.", "")
    return text.replace("'", '"').replace("Optional[Space]", "Space | None")


if __name__ == "__main__":
    STUB.write_text(stub())
