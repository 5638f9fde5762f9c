"""SHA-256 checksums of named values, which are identical on every platform."""

import hashlib
from collections.abc import Iterable

import numpy as np

from oddsky.schema.records import DATA_TYPES, Data, list_field_names

# Looked up once, because a checksum is computed for every ingested row.
FIELD_NAMES = {record_type: list_field_names(record_type) for record_type in DATA_TYPES.values()}


def compute_checksum(values: Iterable[tuple[str, object]]) -> bytes:
    """Return the SHA-256 digest of `values`, which are (name, value) pairs.

    A value of None is skipped, so adding an optional field changes no stored checksum.
    """
    digest = hashlib.sha256()
    for name, value in values:
        if isinstance(value, np.ndarray):
            digest.update(f"{name}:{value.dtype.itemsize}{value.shape}".encode())
            digest.update(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        elif value is not None:
            digest.update(f"{name}={value!a};".encode())
    return digest.digest()


def compute_data_checksum(data: Data) -> bytes:
    """Return the primary key under which `data` (a spectrum, photometry or a cutout) is stored."""
    field_names = FIELD_NAMES[type(data)]
    return compute_checksum((name, _normalize_value(getattr(data, name))) for name in field_names)


def compute_model_checksum(content: bytes) -> bytes:
    """Return the primary key under which the serialized model `content` is stored."""
    return compute_checksum([("model", np.frombuffer(content, np.uint8))])


def _normalize_value(value: object) -> object:
    """Return `value` as a restore returns it. A backup keeps only one NaN bit pattern."""
    if isinstance(value, np.ndarray):
        is_nan = np.isnan(value)
        return np.where(is_nan, np.nan, value) if is_nan.any() else value
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return float(value)
    return value
