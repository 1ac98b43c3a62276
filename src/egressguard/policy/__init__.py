"""The rules: loading them, and `decide`, which turns facts into a Decision and has no side effect."""

from egressguard.policy.compiled import Policy, decide
from egressguard.policy.loading import load_policy
from egressguard.policy.verdicts import denial_text

__all__ = ["Policy", "decide", "denial_text", "load_policy"]
