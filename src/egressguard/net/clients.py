"""The environment variables that point common clients at the proxy and its CA."""

import shlex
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


def client_environment(proxy_url: str, bundle: str, *, no_proxy: str) -> dict[str, str]:
    """`no_proxy` is set even when empty, so that an inherited value cannot exempt a host."""
    return {
        **dict.fromkeys(_PROXY_VARIABLES, proxy_url),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "NODE_USE_ENV_PROXY": "1",
        **dict.fromkeys(_CA_VARIABLES, bundle),
    }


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
