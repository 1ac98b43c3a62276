"""The environment variables that point common clients at the proxy and its CA."""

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
