"""Finds the account that owns a local TCP connection. This needs Linux's /proc."""

import ipaddress
import sys
from pathlib import Path

SOCKET_TABLE_PATHS = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}  # by IP version
ESTABLISHED_STATE = "01"
UINT32_BYTES = 4

Endpoint = tuple[str, int]
"""An IP address and a port."""


def can_identify_peers() -> bool:
    """Return whether `find_peer_uid` works on this system."""
    return SOCKET_TABLE_PATHS[4].exists()


def find_peer_uid(client: Endpoint, server: Endpoint) -> int | None:
    """Return the user id that owns the client's end of an open connection, or None if that is unknown.

    Args:
        client: The client's IP address and port.
        server: The IP address and port that it connected to.
    """
    client_address, _ = client
    for ip_version, path in SOCKET_TABLE_PATHS.items():
        # An IPv4 client may be in the IPv6 table: Java uses IPv6 sockets for both.
        if not path.exists() or ip_version < ipaddress.ip_address(client_address).version:
            continue
        expected = (_format_endpoint(client, ip_version), _format_endpoint(server, ip_version))
        with path.open() as lines:
            for line in lines:
                _, local, remote, state, _, _, _, uid, *_ = line.split()
                if (local, remote) == expected and state == ESTABLISHED_STATE:
                    return int(uid)
    return None


def _format_endpoint(endpoint: Endpoint, ip_version: int) -> str:
    """Format `endpoint` as the kernel does: hexadecimal 32-bit integers in native byte order."""
    host, port = endpoint
    address = ipaddress.ip_address(host)
    if address.version != ip_version:
        address = ipaddress.ip_address(f"::ffff:{address}")
    integers = (
        int.from_bytes(address.packed[start : start + UINT32_BYTES], sys.byteorder)
        for start in range(0, len(address.packed), UINT32_BYTES)
    )
    return "".join(f"{integer:08X}" for integer in integers) + f":{port:04X}"
