"""`egressguard` as the agent finds it inside `run`, where the trace is out of reach.

This file is copied into the sandbox and run by a bare interpreter, so it imports only the standard library.
"""

import json
import socket
import sys

MARK_VARIABLE = "EGRESSGUARD_INSIDE"
#: An abstract name, so it exists only in the sandbox's network namespace.
WHY_SOCKET = "\0egressguard-why"


def ask(event_id: str, as_json: bool) -> int:
    """Print the supervisor's answer about one of this session's denials; returns the exit code."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(WHY_SOCKET)
        connection.sendall(json.dumps([event_id, as_json]).encode() + b"\n")
        code, text = json.load(connection.makefile("rb"))
    if text:
        print(text, file=sys.stderr if code else sys.stdout)
    return int(code)


def connect_through_proxy(proxy_port: int, host: str, port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", proxy_port))
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    head = b""
    # A byte at a time, since what follows the head belongs to the caller.
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return connection


def serve_ssh(proxy_port: str, host: str, port: str) -> int:
    """OpenSSH's ProxyCommand. Through the proxy, ssh is told why it is refused."""
    connection = connect_through_proxy(int(proxy_port), host, int(port))
    socket.send_fds(socket.socket(fileno=1), [b"\0"], [connection.fileno()])
    return 0


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["ssh-proxy"]:
        return serve_ssh(*arguments[1:])
    words = [word for word in arguments if word != "--json"]
    if words[:1] != ["why"] or len(words) > 2 or words[-1].startswith("-"):
        print(
            "egressguard: inside `run`, the one command is `egressguard why [--json] [EVENT]`",
            file=sys.stderr,
        )
        return 2
    return ask("".join(words[1:]), "--json" in arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
