"""An in-memory cache of sources, because each detector reads its sample several times."""

import ctypes
from dataclasses import dataclass, field

from oddsky.schema.records import Source


@dataclass
class SourceCache:
    """The first sources that were read from one input. It does not evict, since reads are sequential scans.

    Attributes:
        max_bytes: The capacity.
        key: The digest that identifies the input.
        sources: The cached sources, by id.
        used_bytes: Their estimated size.
    """

    max_bytes: int = 2 * 1024**3
    key: bytes = b""
    sources: dict[int, Source] = field(default_factory=dict)
    used_bytes: int = 0

    def clear(self, new_key: bytes = b"") -> None:
        """Free the cached sources, and assign the cache to the input that `new_key` identifies."""
        was_used = self.used_bytes > 0
        self.key, self.sources, self.used_bytes = new_key, {}, 0
        # Without malloc_trim, glibc reserves the freed memory for the threads that allocated it.
        if was_used and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            malloc_trim(0)


PROCESS_CACHE = SourceCache()
"""Shared by this process's runs, so that consecutive detectors read their common input once."""


def clear_source_cache() -> None:
    """Free this process's cached sources."""
    PROCESS_CACHE.clear()
