"""Puts egressguard into stock mitmproxy.

    mitmdump -s addons/egressguard_addon.py --set egressguard_policy=egressguard.yaml

mitmdump must run in the environment where egressguard is installed.
"""

from egressguard.net.mitmdump import install

install()
