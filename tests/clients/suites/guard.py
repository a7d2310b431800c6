"""Importing this module confines the process to loopback. The drivers' suites name outside hosts."""

import socket
import sys
from typing import Any

LOCAL_NAMES = {"localhost", "127.0.0.1", "::1"}
LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in LOOKUPS and arguments[0] is not None and arguments[0] not in LOCAL_NAMES:
        raise socket.gaierror(socket.EAI_NONAME, f"the tests may not look up {arguments[0]}")
    # Only Internet addresses are tuples.
    if event in SENDS and isinstance(address := arguments[1], tuple) and address[0] not in LOCAL_NAMES:
        raise ConnectionRefusedError(f"the tests may not reach {address[0]}")


sys.addaudithook(audit)
