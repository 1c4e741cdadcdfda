"""Builds a config from its layers: a YAML file, then options, then `KEY=VALUE` pairs."""

import glob
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from seqloom.settings.base import Settings
from seqloom.settings.batch import BatchConfig
from seqloom.settings.config import Config
from seqloom.settings.data import TOKENIZERS
from seqloom.settings.datasets import is_named, is_s3, is_url
from seqloom.settings.errors import InputError
from seqloom.settings.reference import Reference

_UNSET = {"", "null", "~"}


def load_config(
    base: Config | str | PathLike[str] | None = None, options: Mapping[str, Any] = {}, assignments: Iterable[str] = ()
) -> Config:
    if isinstance(base, Config):
        first = _flatten(base.model_dump(exclude_unset=True))
    else:
        first = _relative_to(Path(base), _read_file(Path(base)), Config) if base else {}
    return Config.parse(_nested(first, _flatten(options), dict(map(_split, assignments))))


def load_job(file: Path) -> Config | BatchConfig:
    """A config that names a `model` applies it. Any other trains."""
    values = _read_file(file)
    kind: type[Config | BatchConfig] = BatchConfig if "model" in values else Config
    return kind.parse(_nested(_relative_to(file, values, kind)))


def _nested(*layers: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            _assign(nested, key, value)
    return nested


def _assign(nested: dict[str, Any], key: str, value: Any) -> None:
    *groups, last = key.split(".")
    for group in groups:
        if not isinstance(nested.get(group), dict):
            nested[group] = {}
        nested = nested[group]
    if value is None:
        nested.pop(last, None)
    else:
        nested[last] = value


def _flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in values.items():
        key = _spell(f"{prefix}{name}")
        flat.update(_flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value})
    return flat


def _spell(key: str) -> str:
    """Hyphens and underscores are interchangeable in keys; models keep their hyphenated names."""
    first, dot, rest = key.replace("-", "_").partition(".")
    field = Config.model_fields.get(first)
    return (field.alias or first if field else first) + dot + rest


def _split(assignment: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in assignment.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, as in gru.epochs=3, but got '{assignment}'.")
    parsed = _parse_yaml(value, f"--set {key}") if value.startswith("[") else value
    return _spell(key), None if value in _UNSET else parsed


class _Loader(yaml.BaseLoader):
    """Leaves every scalar a string for pydantic to convert, so that `name: no` and `name: 007` stay as typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, origin: str | Path) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError.at(origin, line, f"{error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError.at(origin, None, "this is not UTF-8 text. Save the file as UTF-8.") from None


def _read_file(file: Path) -> dict[str, Any]:
    try:
        values = _parse_yaml(file.read_bytes(), file) or {}
    except OSError as error:
        raise InputError.at(file, None, f"{error.strerror}. Check the path of the config.") from None
    if not isinstance(values, dict):
        raise InputError.at(file, 1, "a config holds 'key: value' lines, such as 'source: train.txt'.")
    return {key: value for key, value in _flatten(values).items() if not (isinstance(value, str) and value in _UNSET)}


def _relative_to(file: Path, flat: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    path_keys = kind.path_keys() | ({"tokenizer"} if flat.get("tokenizer") not in TOKENIZERS else set())
    for key in ("model", "tokenizer", *(own for own in flat if own.endswith(".warm_start"))):
        if isinstance(flat.get(key), str) and Reference.of(flat[key], file.parent):
            path_keys.discard(key)
    return {key: _beside(file, value) if key in path_keys else value for key, value in flat.items()}


def _beside(file: Path, value: Any) -> Any:
    """Paths in a config are relative to that file."""
    if isinstance(value, list):
        return [_beside(file, item) for item in value]
    if not isinstance(value, str) or value == "none" or is_url(value) or is_s3(value) or is_named(value, file.parent):
        return value
    path = Path(value).expanduser()
    is_pattern = glob.has_magic(value) and not (file.parent / path).exists()
    return str((glob.escape(str(file.parent)) if is_pattern else file.parent) / path)
