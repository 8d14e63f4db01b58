"""The base class and field types of every group of settings."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from fnrl.errors import ConfigError
from fnrl.settings.foreign import FOREIGN_KEYS, FOREIGN_VALUES
from fnrl.settings.user_code import reference_name

TRACED = "traced"  # marks a number that is a leaf of the state, so changing it compiles nothing
_MOST_LAYERS = 256
_MOST_KEYWORD_DEPTH = 24  # so that config.yaml, in which they lie a few levels down, can be read again


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        try:
            return int(value) if value.strip().lstrip("+-").isdigit() else float(value)
        except ValueError:
            return value
    return value.item() if getattr(value, "shape", None) == () else value


def _sizes(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in value.strip("[]() ").split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def _few_layers(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if len(sizes) > _MOST_LAYERS:
        raise ValueError(f"should have at most {_MOST_LAYERS} layers")
    return sizes


def _names(names: object) -> object:
    """One name, or several with commas between, may stand for a list."""
    if isinstance(names, str):
        return [name for name in names.split(",") if name.strip()]
    return () if names is None else names


def _storable(value: Any, depth: int = 0) -> Any:
    """`value` as a YAML file will give it back."""
    if depth > _MOST_KEYWORD_DEPTH:
        raise ValueError(f"nests deeper than the limit of {_MOST_KEYWORD_DEPTH} levels")
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        return value.item()
    if isinstance(value, dict):
        return {_storable(key, depth + 1): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_storable(item, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise ValueError(f"cannot hold a {type(value).__name__}: config.yaml must store it. Use a `factory`")


def _reference(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and all(value.partition(":"))):
        return value
    raise ValueError("should be written `module:callable`")


Real = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1, lt=2**62)]
Natural = Annotated[Whole, Field(ge=0, lt=2**62)]
SmallCount = Annotated[Count, Field(lt=2**31)]  # for what is a length of an array, or meets a 32-bit counter
Sizes = Annotated[tuple[SmallCount, ...], BeforeValidator(_sizes), AfterValidator(_few_layers)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Keywords = Annotated[dict[str, Any], BeforeValidator(lambda kwargs: _storable(kwargs or {}))]
Reference = Annotated[Any, PlainValidator(_reference), PlainSerializer(reference_name)]
References = Annotated[
    tuple[Reference, ...], BeforeValidator(lambda given: [given] if callable(given) else _names(given))
]
Hyperparameter = Annotated[Real, TRACED]
"""The type of a setting that is a number in the agent's state, so that a sweep over it compiles once."""
Listed = BeforeValidator(_names)


def _shown(key: str, value: object) -> str:
    """Short whatever its size or depth. Keyword arguments may hold secrets."""
    if "kwargs" in key.split("."):
        return f"a {type(value).__name__}"
    return repr(value)[:80] if isinstance(value, str) else reprlib.repr(value)


def _is_several(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 1
    return isinstance(value, str) and bool(re.fullmatch(r"[^,]+(,[^,]+)+", value))


def setting(default: Any, description: str) -> Any:
    return Field(default=default, description=description)


def suggestion(word: object, choices: Iterable[str], prefix: str = "") -> str:
    close = difflib.get_close_matches(str(word).lower(), list(choices), n=1)
    return f" Did you mean `{prefix}{close[0]}`?" if close else ""


def key_suggestion(word: object, keys: Iterable[str], prefix: str = "") -> str:
    return f" {FOREIGN_KEYS[str(word)]}" if word in FOREIGN_KEYS else suggestion(word, keys, prefix)


def refuse_env_instance(value: object) -> None:
    if not isinstance(value, type) and all(
        callable(getattr(value, name, None)) for name in ("reset", "step")
    ):
        raise ConfigError(
            f"fnrl makes each parallel env itself, so it takes no {type(value).__name__} instance. Give "
            '`{"env": {"factory": make_env}, "agent": {"name": "sac"}}`, where `make_env()` returns '
            "a new env, or a registered id as `env.id`."
        )


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, defer_build=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_choice(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is not Literal:
            return value
        if value is None and "none" in get_args(annotation):
            return "none"
        return value.strip().lower() if isinstance(value, str) else value

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`, naming each bad key in one `ConfigError`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise ConfigError("\n".join(cls._explain(e, prefix) for e in error.errors())) from None

    @classmethod
    def _explain(cls, error: Any, prefix: str) -> str:
        key = prefix + ".".join(map(str, error["loc"]))
        message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not error["loc"]:
            return message
        if error["type"] in ("extra_forbidden", "invalid_key"):
            return f"`{key}` is not a setting.{key_suggestion(error['loc'][-1], cls.model_fields, prefix)}"
        if error["type"].startswith(("greater_than", "less_than")) and error["loc"][0] in cls.model_fields:
            message = f"should be {cls.allowed_range(error['loc'][0]) or message.removeprefix('should be ')}"
        mistake = f"`{key}` {message}, but is {_shown(key, error['input'])}"
        if len(error["loc"]) == 1 and _is_several(error["input"]):
            if key == "seeds":
                return f"{mistake}. It is a count: `seed=1 seeds=3` trains the seeds 1, 2 and 3."
            if error["type"].endswith("_parsing") or error["type"] == "literal_error":
                return f"{mistake}. To train once with each value, use `fnrl sweep`."
        if error["type"] in ("float_type", "float_parsing") and error["loc"][0] in FOREIGN_VALUES:
            return f"{mistake}. {FOREIGN_VALUES[error['loc'][0]]}"
        return mistake

    @classmethod
    def allowed_range(cls, name: str) -> str:
        words = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
        limits = [
            f"{word} {getattr(rule, bound)}"
            for rule in cls.model_fields[name].metadata
            for bound, word in words.items()
            if getattr(rule, bound, 2**62) != 2**62
        ]
        return " and ".join(limits)

    @classmethod
    def traced(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if TRACED in field.metadata]

    def numbers(self) -> dict[str, float]:
        """The traced settings that have a value."""
        return {name: getattr(self, name) for name in self.traced() if getattr(self, name) is not None}

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
