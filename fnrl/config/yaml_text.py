"""YAML as people type and save it."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from fnrl.errors import ConfigError

MOST_BYTES = 256 * 1024
MOST_DEPTH = 32
MOST_VALUES = 50_000

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INT = re.compile(rf"[-+]?{_DIGITS}(?:[eE]\+?(?:0?[0-9]|1[0-8]))?$")
_FLOAT = re.compile(
    rf"[-+]?(?:(?:{_DIGITS}\.?[0-9_]*|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?|\.(?:inf|Inf))$|\.(?:nan|NaN)$"
)
_TAG = "tag:yaml.org,2002:"
_TUPLE = f"{_TAG}python/tuple"
# Web pages hold spaces that look like YAML's, but that it reads as letters.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
_MISPLACED_SPACE = re.compile(rf"(?:^|(?<=[\s:,\[{{-])){_ODD_SPACE}|{_ODD_SPACE}(?=$|[\s:,#\]}}])")
_QUOTED_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|(?:^|\s)#.*")


class _Resolver(yaml.resolver.Resolver):
    """YAML 1.1 reads `3e-4` as text, `010` as 8, `1:30` as 90 and `2024-01-02` as a date. This does not."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, rules in yaml.resolver.Resolver.yaml_implicit_resolvers.items()
    }


_Resolver.add_implicit_resolver(f"{_TAG}int", _INT, list("-+0123456789"))
_Resolver.add_implicit_resolver(f"{_TAG}float", _FLOAT, list("-+0123456789."))


class _Loader(yaml.CSafeLoader):
    """On libyaml, because PyYAML's own scanner refuses a tab between two words."""

    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers

    def construct_whole_number(self, node: yaml.ScalarNode) -> int:
        digits, _, exponent = node.value.lower().partition("e")
        return int(digits) * 10 ** min(int(exponent or 0), 18)

    def construct_tuple(self, node: yaml.SequenceNode) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_whole_number)
_Loader.add_constructor(_TUPLE, _Loader.construct_tuple)


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers

    def represent_list(self, values: Iterable[object]) -> yaml.SequenceNode:
        flat = not any(isinstance(value, dict) for value in values)
        return self.represent_sequence(_TUPLE if type(values) is tuple else f"{_TAG}seq", values, flat)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(tuple, _Dumper.represent_list)


def _check_spaces(text: str) -> None:
    for number, line in enumerate(text.splitlines(), 1):
        if found := _MISPLACED_SPACE.search(_QUOTED_OR_COMMENT.sub("", line)):
            name = unicodedata.name(found[0]).lower()
            raise ValueError(
                f"line {number} has a {name} (U+{ord(found[0]):04X}). Type a plain space in its place."
            )


def _check_nesting(text: str) -> None:
    """Runs before PyYAML's composer, which recurses once for each level."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MOST_DEPTH} levels")


def _check_nodes(root: yaml.Node) -> None:
    """Walks the document as it will be once aliases are expanded."""
    waiting = [(root, 0)]
    values = characters = 0
    while waiting:
        node, depth = waiting.pop()
        values += 1
        if values > MOST_VALUES or depth > MOST_DEPTH:
            raise ValueError(f"it expands past the limit of {MOST_VALUES:,} values or {MOST_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
            if characters > MOST_BYTES:
                raise ValueError(f"it expands past the limit of {MOST_BYTES:,} characters")
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise ValueError(f"line {key.start_mark.line + 1} has a key that is not a name")
                if key.value in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
                seen.add(key.value)
                waiting += [(key, depth), (value, depth + 1)]


def _unreadable_character(text: str | bytes, error: yaml.reader.ReaderError) -> str:
    if isinstance(text, bytes) and error.encoding == "utf-8":
        line = text.count(b"\n", 0, error.position) + 1
        return f"line {line} is not UTF-8. Save the file as UTF-8."
    # PyYAML says "unicode" of a character that it decoded but does not allow. NUL is a sign of UTF-16.
    if isinstance(text, bytes) and (error.encoding != "unicode" or not error.character):
        return "it is not UTF-8 text. Save the file as UTF-8."
    return f"character {error.position + 1:,} is U+{error.character:04X}, which YAML does not allow"


def parse_yaml(text: str | bytes, source: str) -> Any:
    """PyYAML decodes bytes itself: as UTF-8, or as UTF-16 after a byte order mark."""
    try:
        if len(text) > MOST_BYTES:
            raise ValueError(f"it is longer than the limit of {MOST_BYTES:,} bytes")
        decoded = yaml.reader.Reader(text).buffer.strip("\ufeff\0")
        _check_spaces(decoded)
        _check_nesting(decoded)
        loader = _Loader(decoded)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"cannot read {source}: {_unreadable_character(text, error)}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        has_tabs = re.search(r"^ *\t", decoded, re.MULTILINE)
        tabs = " Indent with spaces, not tabs." if has_tabs else ""
        raise ConfigError(
            f"cannot read {source}: {line}{error.context or ''} {error.problem}.{tabs}"
        ) from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise ConfigError(f"cannot read {source}: {error}") from None


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    return parse_yaml(data, str(path))


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
