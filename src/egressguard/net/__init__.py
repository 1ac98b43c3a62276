"""The proxy: turns traffic into `HttpAction`s and enforces the guard's decisions. It holds no rules.

Importing this package costs nothing; `server` and `addon` bring in mitmproxy.
"""
