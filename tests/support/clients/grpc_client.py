"""grpc_client.py HOST TEXT...: sends each text in a call of its own, and prints the reply or the status."""

import sys

import grpc

with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials()) as channel:
    for text in sys.argv[2:]:
        try:
            print(channel.unary_unary("/notes/Add")(text.encode(), timeout=60).decode())
        except grpc.RpcError as error:
            print(error.code().name)
