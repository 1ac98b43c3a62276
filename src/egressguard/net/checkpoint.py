"""The proxy's one way of asking the guard. A decision that blocks is raised, so it cannot be overlooked."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from egressguard import logs
from egressguard.guard import Guard
from egressguard.model import Decision, HttpAction, Inspection

# Plain text up to this size is scanned faster than it is handed to a thread.
INLINE_LIMIT = 8 * 1024
# Apart from the loop's own pool, so that scans never hold up name look-ups.
_WORKERS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="scan")


class Denied(Exception):
    """The action has been denied, and that is on record."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.rule)
        self.decision = decision


class Checkpoint:
    """One session's guard."""

    def __init__(self, guard: Guard, *, log_denials: bool) -> None:
        self.guard = guard
        self._log_denials = log_denials

    def screen(self, action: HttpAction) -> None:
        """Stop now what is sure to be stopped. An action that passes is not yet recorded."""
        if self.guard.decide(action).blocks:
            self.clear(action)

    def clear(self, action: HttpAction) -> Decision:
        """Decide and record."""
        decision = self.guard.check(action)
        if decision.blocks:
            raise self._denied(decision)
        return decision

    def clear_addresses(self, action: HttpAction, candidates: Sequence[str]) -> tuple[Decision, list[str]]:
        """Record the action, and keep the addresses that it may be sent to."""
        allowed = list(candidates)
        if len(allowed) > 1:
            passing = [
                each for each in allowed if not self.guard.decide(replace(action, address=each)).blocks
            ]
            allowed = passing or allowed[:1]
        return self.clear(replace(action, address=allowed[0])), allowed

    def clear_message(self, action: HttpAction, content: Inspection) -> Decision:
        """Judge one message of a stream that is on record; a clean one adds no event."""
        action = with_content(action, content)
        if not content.findings and not content.uninspectable:
            decision = self.guard.decide(action)
            if not decision.blocks:
                return decision
        return self.clear(action)

    def refusal(self, action: HttpAction, rule: str, reason: str, hint: str) -> Denied:
        return self._denied(self.guard.refuse(action, rule, reason, hint))

    def failure(self, action: HttpAction, error: Exception) -> Denied:
        return self._denied(self.guard.fail(action, error))

    def _denied(self, decision: Decision) -> Denied:
        if self._log_denials:
            facts = {"rule": decision.rule, "reason": decision.reason, "event_id": decision.event_id}
            logs.info("denied", session=self.guard.session.name, **facts)
        return Denied(decision)


def with_content(action: HttpAction, more: Inspection) -> HttpAction:
    if not more.findings and not more.uninspectable:
        return action
    return replace(action, content=merge(action.content, more))


def merge(first: Inspection, second: Inspection) -> Inspection:
    return Inspection(first.findings + second.findings, first.uninspectable + second.uninspectable)


def irreplaceable(content: Inspection) -> Inspection:
    """For content that the proxy cannot rewrite: the policy then denies what it would have redacted."""
    return replace(content, findings=tuple(replace(each, replaceable=False) for each in content.findings))


async def in_thread[T](work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_WORKERS, work)


async def scanning[T](data: bytes, work: Callable[[], T]) -> T:
    """Do `work`, which scans `data`, where it holds up no other client."""
    # Compressed data, whose size says nothing of its cost, is never ASCII.
    if len(data) <= INLINE_LIMIT and data.isascii():
        return work()
    return await in_thread(work)
