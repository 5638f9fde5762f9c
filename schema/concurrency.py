"""Bounded read-ahead, for overlapping input with computation."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterator[Item], count: int) -> Iterator[Item]:
    """Yield `items` while staying `count` ahead of the consumer, so that submitted tasks start early."""
    pending = deque(itertools.islice(items, count))
    while pending:
        pending.extend(itertools.islice(items, 1))
        yield pending.popleft()
