import os

from egressguard.net.clients import WGET_SETTINGS, client_environment, java_options


def test_what_an_earlier_env_set_for_java_and_wget_is_undone():
    ours = java_options("http://a:b@127.0.0.1:8080", "/it's here/ca.p12", exempt_loopback=False)
    inherited = {"JAVA_TOOL_OPTIONS": f"-Xmx1g {ours} -Da='b  c'", "SYSTEM_WGETRC": f"/s/{WGET_SETTINGS}"}
    found = client_environment("http://127.0.0.1:1", "/ca.pem", no_proxy="", inherited=inherited)
    assert (found["JAVA_TOOL_OPTIONS"], found["SYSTEM_WGETRC"]) == ("-Xmx1g -Da='b  c'", os.devnull)


def test_the_users_own_wget_settings_stay():
    found = client_environment(
        "http://127.0.0.1:1", "/ca.pem", no_proxy="", inherited={"SYSTEM_WGETRC": "/w"}
    )
    assert not {"SYSTEM_WGETRC", "JAVA_TOOL_OPTIONS"} & found.keys()
