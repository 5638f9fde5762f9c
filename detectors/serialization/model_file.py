"""The model file: a NumPy .npz archive of a model's arrays, with its structure as JSON in the entry `model`.

The JSON is `{"format": version, "root": node}`. A node is `{"tag", "fields", "constants"}` for a
`storable`, `{"array": entry}` for an array, a list for a tuple, or a scalar. Loading executes no code from
the file: it unpickles nothing, builds only classes marked `storable`, and validates each of them.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, TypeVar, cast, dataclass_transform, get_type_hints

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.base import Model
from oddsky.detectors.flags import Screen
from oddsky.detectors.serialization.upgrades import FORMAT_VERSION, upgrade_document
from oddsky.detectors.serialization.validation import AxisLengths, check_value

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class StoredType:
    """The registration of a `storable` class.

    Attributes:
        cls: The class.
        tag: Its name in model files.
        constants: The constants that its arrays depend on, as JSON values.
    """

    cls: type
    tag: str
    constants: dict[str, Any]


TYPES_BY_TAG: dict[str, StoredType] = {}
_TYPES_BY_CLASS: dict[type, StoredType] = {}


@dataclass_transform(frozen_default=True)
def storable(tag: str, **constants: object) -> Callable[[Class], Class]:
    """Return a decorator that makes a class a frozen dataclass that a model may hold.

    The tag, the field names and the constants' names are the stored format: to change one, add a step to
    `upgrades.UPGRADES`. The class's name and module are not stored.

    On loading, each field is checked against its annotation (see `validation`). Then the instance's
    `validate()`, if it has one, raises ValueError for fields that are inconsistent with each other.

    Args:
        tag: The unique name of the class in model files.
        **constants: Module constants that the stored arrays depend on, as JSON-serialisable values. They
            are recorded in each file, and a file that has other values is rejected.

    Raises:
        TypeError: If another class has the tag.
    """

    def register_class(cls: Class) -> Class:
        if tag in TYPES_BY_TAG:
            raise TypeError(f"{cls.__name__} and {TYPES_BY_TAG[tag].cls.__name__} both have the tag {tag!r}")
        dataclass(frozen=True)(cls)
        TYPES_BY_TAG[tag] = _TYPES_BY_CLASS[cls] = StoredType(cls, tag, json.loads(json.dumps(constants)))
        return cls

    return register_class


def to_bytes(model: object) -> bytes:
    """Serialise a model in the current format. Equal models give equal bytes.

    Args:
        model: A `storable` of other storables, tuples, arrays, numbers and text.
    """
    arrays: dict[str, Any] = {}

    def encode_node(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            entry_name = str(len(arrays))
            arrays[entry_name] = value
            return {"array": entry_name}
        if isinstance(value, tuple):
            return list(map(encode_node, value))
        if stored_type := _TYPES_BY_CLASS.get(type(value)):
            field_nodes = {
                field.name: encode_node(getattr(value, field.name)) for field in fields(cast(Any, value))
            }
            return {"tag": stored_type.tag, "fields": field_nodes, "constants": stored_type.constants}
        return value

    document = json.dumps({"format": FORMAT_VERSION, "root": encode_node(model)}).encode()
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, model=np.frombuffer(document, np.uint8), **arrays)
    return file.getvalue()


def from_bytes(content: bytes) -> Any:
    """Load and validate a detector's model or a screen.

    Args:
        content: The output of `to_bytes`, in this format version or an earlier one.

    Raises:
        ValueError: If the file is damaged, has a newer format, or records other constants.
    """
    document, arrays = _read_archive(content)
    try:
        model = _decode_node(upgrade_document(document), arrays, "model")
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"it is not a model ({error!r})") from error
    if not {Model, Screen} & set(type(model).__mro__):
        raise ValueError(f"it is not a model or a screen, but a {type(model).__name__}")
    return model


def _read_archive(content: bytes) -> tuple[Any, dict[str, NDArray[Any]]]:
    """Return the parsed JSON document, and the arrays by entry name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > len(content):
                raise ValueError("it is compressed")  # and could expand to exhaust the memory
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            arrays = dict(file)
        return json.loads(arrays.pop("model").tobytes()), arrays
    except Exception as error:  # the ZIP, NPY and JSON parsers raise a dozen unrelated types
        raise ValueError(f"it is not a model ({error})") from error


def _decode_node(node: Any, arrays: dict[str, NDArray[Any]], path: str) -> Any:
    """Build the value of a JSON node. `path` names the node in errors."""
    if isinstance(node, list):
        return tuple(_decode_node(item, arrays, f"{path}[{index}]") for index, item in enumerate(node))
    if not isinstance(node, dict):
        return node
    if "array" in node:
        if node["array"] not in arrays:
            raise ValueError(f"{path}: its array is missing")
        # Each entry is used once, so that a small file cannot describe a huge model.
        return arrays.pop(node["array"])
    if (stored_type := TYPES_BY_TAG.get(node["tag"])) is None:
        raise ValueError(f"{path}: the tag {node['tag']!r} is not a storable type")
    _check_constants(stored_type, node["constants"], path)
    values = {name: _decode_node(child, arrays, f"{path}.{name}") for name, child in node["fields"].items()}
    return _build_instance(stored_type.cls, values, path)


def _check_constants(stored_type: StoredType, recorded: Mapping[str, Any], path: str) -> None:
    for name in sorted(recorded.keys() | stored_type.constants.keys()):
        if recorded.get(name) != stored_type.constants.get(name):
            raise ValueError(
                f"{path} was fitted with {name}={recorded.get(name)}, and this version of oddsky uses "
                f"{stored_type.constants.get(name)}. Run `oddsky detect` to fit it again"
            )


def _build_instance(cls: type, values: dict[str, Any], path: str) -> Any:
    annotations = _get_field_annotations(cls)
    if values.keys() != annotations.keys():
        raise ValueError(f"{path}: expected the fields {list(annotations)}, got {list(values)}")
    axis_lengths: AxisLengths = {}
    for name, annotation in annotations.items():
        check_value(values[name], annotation, f"{path}.{name}", axis_lengths)
    try:
        instance = cls(**values)
        if hasattr(instance, "validate"):
            instance.validate()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return instance


@cache
def _get_field_annotations(cls: Any) -> dict[str, Any]:
    annotations = get_type_hints(cls, include_extras=True)
    return {field.name: annotations[field.name] for field in fields(cls)}
