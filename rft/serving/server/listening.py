"""The address, taken before any model loads, so that a port in use costs no wait."""

import os
import socket

from rft.core.errors import InputError
from rft.serving.server.guard import Access, is_loopback


def access_for(host: str, api_key_env: str | None, page_key_env: str | None, max_requests: int) -> Access:
    key, page_key = _key(api_key_env, "--api-key-env"), _key(page_key_env, "--page-key-env")
    if page_key and page_key == key:
        raise InputError(
            "With the callers' own key, each could read the others' words. Give the page another."
        )
    if not key and not is_loopback(host):
        raise InputError(
            f"Others could reach --host {host}, and change the memory. Put a key in an environment variable, "
            "and name that with --api-key-env."
        )
    if max_requests < 1:
        raise InputError("--max-requests must be 1 or more.")
    return Access(key=key, page_key=page_key, only_loopback=is_loopback(host), max_requests=max_requests)


def bind(host: str, port: int) -> socket.socket:
    """Clients are refused until the server listens on it."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    # With the protocol named, asyncio sends each piece of a stream at once.
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((host.strip("[]"), port))
    except (OSError, TypeError) as error:
        bound.close()
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}). Give another --host or --port."
        ) from None
    return bound


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _key(variable: str | None, flag: str) -> str | None:
    if variable is None:
        return None
    if not (key := os.environ.get(variable, "").strip()):
        raise InputError(
            f"{flag} names no environment variable that is set. "
            "Export the key, and give the variable's name there, not the key."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError("The key holds a character that a client cannot send. Use letters and digits.")
    return key
