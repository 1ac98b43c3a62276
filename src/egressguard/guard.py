"""Joins policy, detection and the store: an Action goes in, a recorded Decision comes out."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from egressguard import logs, state
from egressguard.detect import Scanner
from egressguard.model import Action, Decision, HttpAction, ScanOptions, Verdict
from egressguard.policy import Policy, decide, load_policy
from egressguard.store import Recorder, Store

DEFAULT_SESSION = "default"


class Guard:
    """One process's view of one session. Safe to call from several threads."""

    def __init__(
        self, policy: Policy | str | os.PathLike[str] | None = None, *, session: str = DEFAULT_SESSION
    ) -> None:
        if not isinstance(policy, Policy):
            policy = load_policy(Path(policy) if policy else None, Path.cwd())
        self.policy = policy
        self.store = Store.open()
        self.session = self.store.join_session(session)
        self.store.remember_policy(policy.version, policy.texts)
        self.store.prune(policy.retain_days)
        self._recorder = Recorder(self.store, self.session, scrub=self.scrub)

    @cached_property
    def scanner(self) -> Scanner:
        """Looks for what the policy keeps off the network."""
        return build_scanner(self.policy.network_scan)

    @cached_property
    def file_scanner(self) -> Scanner | None:
        """Looks for credentials in files; None when the policy has switched that off."""
        return build_scanner(self.policy.file_scan) if self.policy.file_scan else None

    def scrub(self, text: str) -> str:
        """The text with every detected value replaced by a token, fit for the trace or a log."""
        return self.scanner.scrub(text)

    def decide(self, action: Action) -> Decision:
        """The verdict alone: nothing is recorded. Confirm a denial with `check` before answering it."""
        try:
            return decide(self.policy, self._with_facts(action))
        except Exception as error:
            return self._failure(error)

    def check(self, action: Action) -> Decision:
        """Decide and record. Never raises: whatever goes wrong is a denial."""
        try:
            action = self._with_facts(action)
            decision = decide(self.policy, action)
        except Exception as error:
            decision = self._failure(error)
        return self._record(action, decision)

    def refuse(self, action: Action, rule: str, reason: str, hint: str = "") -> Decision:
        """Record a denial that no policy can waive, such as a request whose Host and SNI disagree."""
        return self._record(action, self._denial(rule, reason, hint))

    def fail(self, action: Action, error: BaseException) -> Decision:
        """Record the denial of an action whose check raised."""
        return self._record(action, self._failure(error))

    def note_issued(self, host: str, digests: Iterable[str]) -> None:
        """Commit that `host` handed out these tokens, so that they may return to it."""
        self.store.add_issued(self.session.name, host, digests)

    def close(self) -> None:
        """Write the events that still wait."""
        self._recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_facts(self, action: Action) -> Action:
        if isinstance(action, HttpAction) and action.content.findings:
            digests = {finding.digest for finding in action.content.findings}
            return replace(action, issued=self.store.issued(self.session.name, action.host, digests))
        return action

    def _record(self, action: Action, decision: Decision) -> Decision:
        try:
            return self._recorder.record(action, decision)
        except Exception as error:
            logs.failure("trace_unwritable", error)
            return self._denial(
                "guard.store",
                f"the trace cannot be written ({logs.describe(error)}), and nothing passes unrecorded",
                f"Make room in {state.home()}, or check its permissions.",
            )

    def _failure(self, error: BaseException) -> Decision:
        logs.failure("check_failed", error)
        return self._denial(
            "guard.error",
            f"the check itself failed ({logs.describe(error)})",
            "This is a fault in egressguard; please report it with this line.",
        )

    def _denial(self, rule: str, reason: str, hint: str) -> Decision:
        return Decision(Verdict.DENY, rule, reason, hint, matched=(rule,), policy_version=self.policy.version)


def build_scanner(options: ScanOptions) -> Scanner:
    return Scanner(options, key=state.secret_key(), cache=state.folder("cache"))
