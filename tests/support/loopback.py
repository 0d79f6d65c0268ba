"""What processes need to find each other on 127.0.0.1."""

import os
import socket
from contextlib import contextmanager


def environment_without_proxies():
    """gRPC would send even a connection to 127.0.0.1 through a proxy."""
    return {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


@contextmanager
def reserved_port():
    """A port for gRPC to listen on. It stays bound, or the system could hand it out while the child imports JAX."""
    with socket.socket() as holder:
        for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
