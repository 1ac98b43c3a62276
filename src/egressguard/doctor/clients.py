"""The clients that are tried, and how each is made to fetch one address with its usual settings."""

import os
import shutil
from dataclasses import dataclass, field, replace

#: In a client's arguments, stands for its address on the server.
URL = "{url}"
_JAVA_SOURCE = """class Fetch {
    public static void main(String[] arguments) throws Exception {
        java.net.URI.create(arguments[0]).toURL().openStream().close();
    }
}
"""


@dataclass(frozen=True)
class Client:
    name: str
    #: Its names on PATH, the usual one first; once found, just its path.
    programs: tuple[str, ...]
    arguments: tuple[str, ...]
    #: Where a setting of the user's can replace the proxy or the CA.
    settings: str
    #: What it needs in the workspace.
    files: dict[str, str] = field(default_factory=dict)

    def command(self, url: str) -> list[str]:
        return [self.programs[0], *(word.replace(URL, url) for word in self.arguments)]


def _known() -> list[Client]:
    python = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    node = "fetch(process.argv[1]).catch(error => console.error(String(error.cause ?? error)))"
    pip = ("download", "--disable-pip-version-check", "--retries=0", "--requirement", f"{URL}/none.txt")
    npm = ("ping", "--fetch-retries=0", "--no-update-notifier", "--registry", URL)
    cargo = ("install", "--config=net.retry=0", "--git", URL)
    # Chromium does not start as root with its own sandbox on, inside ours or not.
    chromium = ("--headless", *(["--no-sandbox"] if os.getuid() == 0 else []), "--dump-dom", URL)
    browsers = ("chromium", "chromium-browser", "google-chrome")
    return [
        Client("curl", ("curl",), ("--silent", "--show-error", URL), "a wrapper around curl"),
        Client("wget", ("wget",), ("--no-verbose", "--tries=1", "-O-", URL), "/etc/wgetrc"),
        Client("git", ("git",), ("ls-remote", URL), "http.proxy and http.sslCAPath in /etc/gitconfig"),
        Client("python", ("python3", "python"), ("-c", python, URL), "a sitecustomize module"),
        Client("pip", ("pip", "pip3"), pip, "`proxy` in `pip config list`"),
        Client("uv", ("uv",), ("pip", "compile", f"{URL}/none.txt"), "uv.toml and the UV_ variables"),
        Client("node", ("node",), ("--eval", node, URL), "NODE_OPTIONS"),
        Client("npm", ("npm",), npm, "`proxy`, `https-proxy`, `ca` and `cafile` in `npm config list`"),
        Client("cargo", ("cargo",), cargo, "[http] in ~/.cargo/config.toml"),
        Client("java", ("java",), ("Fetch.java", URL), "JAVA_TOOL_OPTIONS", {"Fetch.java": _JAVA_SOURCE}),
        Client("chromium", browsers, chromium, "the browser's managed policies"),
    ]


def installed() -> list[Client]:
    found = []
    for client in _known():
        path = next(filter(None, map(shutil.which, client.programs)), None)
        # A Java with no compiler cannot run a source file.
        if path and (client.name != "java" or shutil.which("javac")):
            found.append(replace(client, programs=(os.path.abspath(path),)))
    return found
