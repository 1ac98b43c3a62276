"""grpc_server.py ADDRESS KEY_AND_CERTIFICATE RECORD: records each message, until its input ends."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

address, pair, record = sys.argv[1:]


def add(message, _context):
    with open(record, "ab") as file:
        file.write(message + b"\n")
    return b"noted"


methods = grpc.method_handlers_generic_handler("notes", {"Add": grpc.unary_unary_rpc_method_handler(add)})
server = grpc.server(ThreadPoolExecutor(2), [methods])
server.add_secure_port(address, grpc.ssl_server_credentials([(Path(pair).read_bytes(),) * 2]))
server.start()
print("ready", flush=True)
sys.stdin.read()
server.stop(None).wait()
