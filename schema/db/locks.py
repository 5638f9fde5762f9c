"""PostgreSQL advisory locks, which serialize operations across clients."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from oddsky.schema.db.connection import Connection

LOCK_NAMESPACE = int.from_bytes(b"odsk")


class Lock(IntEnum):
    """The advisory lock keys, named after the operation that each serializes."""

    UPGRADE = 1
    INGEST = 2
    PARTITIONS = 3
    FINISH_RUN = 4
    PRUNE = 5


def acquire_transaction_lock(connection: Connection, lock: Lock) -> None:
    """Wait for `lock`, and hold it exclusively until the transaction ends."""
    connection.execute("SELECT pg_advisory_xact_lock(%s, %s)", [LOCK_NAMESPACE, int(lock)])


@contextmanager
def hold_session_lock(connection: Connection, lock: Lock, *, shared: bool) -> Iterator[None]:
    """Hold a lock for the duration of the block, across transactions.

    Args:
        connection: A connection outside any transaction, so that no snapshot predates the lock.
        lock: The lock to wait for.
        shared: Whether to take the lock in shared mode, rather than exclusively.
    """
    key = [LOCK_NAMESPACE, int(lock)]
    suffix = "_shared" if shared else ""
    connection.execute(f"SELECT pg_advisory_lock{suffix}(%s, %s)", key)
    try:
        yield
    finally:
        if not connection.closed:
            connection.execute(f"SELECT pg_advisory_unlock{suffix}(%s, %s)", key)
