"""The environment variables that point common clients at the proxy and its CA."""

import os
import re
import shlex
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

# curl reads only the lower-case `http_proxy`, and Go prefers the upper-case names.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "NIX_SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_JAVA_OPTION = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_JAVA_PROXY_OPTION = re.compile(
    r"""['"]?-D(?:https?\.(?:proxy|nonProxy)|javax\.net\.ssl\.trustStore|jdk\.http\.auth)"""
)
WGET_SETTINGS = "egressguard.wgetrc"


def client_environment(
    proxy_url: str, bundle: str, *, no_proxy: str, inherited: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """`no_proxy` is set even when empty, so that an inherited value cannot exempt a host."""
    return {
        **_without_other_proxy(inherited),
        **dict.fromkeys(_PROXY_VARIABLES, proxy_url),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "NODE_USE_ENV_PROXY": "1",
        **dict.fromkeys(_CA_VARIABLES, bundle),
    }


def _without_other_proxy(inherited: Mapping[str, str]) -> dict[str, str]:
    """Undoes what would send Java or wget to another proxy or CA, as an earlier `env` does."""
    undone = {}
    if options := _JAVA_OPTION.findall(inherited.get("JAVA_TOOL_OPTIONS", "")):
        undone["JAVA_TOOL_OPTIONS"] = " ".join(each for each in options if not _JAVA_PROXY_OPTION.match(each))
    if inherited.get("SYSTEM_WGETRC", "").endswith(WGET_SETTINGS):
        undone["SYSTEM_WGETRC"] = os.devnull
    return undone


def java_options(proxy_url: str, trust_store: str, *, exempt_loopback: bool) -> str:
    """For JAVA_TOOL_OPTIONS: Java reads properties where others read variables."""
    url = urlsplit(proxy_url)
    proxy = {"Host": url.hostname, "Port": url.port}
    properties = {"javax.net.ssl.trustStore": trust_store}
    if url.username:
        proxy |= {"User": unquote(url.username), "Password": url.password}
        properties["jdk.http.auth.tunneling.disabledSchemes"] = ""  # By default, Basic is.
    if not exempt_loopback:
        properties["http.nonProxyHosts"] = ""
    for scheme in ("http", "https"):
        properties |= {f"{scheme}.proxy{name}": str(value) for name, value in proxy.items()}
    return shlex.join(f"-D{name}={value}" for name, value in properties.items())
