"""The rules that people write under `policies`."""

from collections.abc import Callable
from dataclasses import dataclass

from egressguard.model import Decision, Origin, Verdict
from egressguard.policy.document import PolicyError, Settings
from egressguard.policy.hosts import HostPattern
from egressguard.policy.paths import PathPattern, UrlPattern, Workspace
from egressguard.policy.verdicts import Match


@dataclass(frozen=True)
class Rule:
    name: str
    verdict: Verdict
    priority: int
    message: str
    origin: Origin

    def apply(self, subject: str) -> Match:
        if self.verdict is Verdict.ALLOW:
            reason, hint = f"the rule allows {subject}", ""
        else:
            reason = f"the rule forbids {subject}"
            hint = f"To allow it, narrow that rule, or add an exception with `priority: {self.priority + 1}`."
        return Match(
            Decision(self.verdict, self.name, self.message or reason, hint, self.origin), self.priority
        )


@dataclass(frozen=True)
class HttpRule(Rule):
    """An empty field matches everything."""

    hosts: tuple[HostPattern, ...]
    methods: tuple[str, ...]
    paths: tuple[UrlPattern, ...]

    def matches_request(self, method: str, path: str) -> bool:
        if self.methods and method not in self.methods:
            return False
        matches = UrlPattern.surely_matches if self.verdict is Verdict.ALLOW else UrlPattern.may_match
        return not self.paths or any(matches(pattern, path) for pattern in self.paths)


@dataclass(frozen=True)
class FileRule(Rule):
    patterns: tuple[PathPattern, ...]
    #: `read`, `write`, or empty for both.
    operation: str


def compile_rules(settings: Settings, workspace: Workspace) -> list[Rule]:
    rules: dict[str, Rule] = {}
    mistakes: list[str] = []
    for written, origin in settings.entries("policies"):
        try:
            rule = _compile(written, origin, workspace)
            if rule.name in rules:
                raise _Mistake(
                    origin, f"`{rule.name}` already names the rule at {rules[rule.name].origin}; rename one"
                )
            rules[rule.name] = rule
        except _Mistake as mistake:
            mistakes.append(str(mistake))
    if mistakes:
        raise PolicyError(mistakes)
    return list(rules.values())


class _Mistake(Exception):
    def __init__(self, origin: Origin, text: str) -> None:
        super().__init__(f"{origin}: {text}")


def _compile(written: Settings, origin: Origin, workspace: Workspace) -> Rule:
    for key, example in (("name", "no-uploads"), ("match", "{host: example.com}"), ("action", "deny")):
        if f"policies.{key}" not in written.origins:
            raise _Mistake(origin, f"this rule has no `{key}`; add one, like `{key}: {example}`")
    common = (
        written.get("policies.name"),
        Verdict(written.get("policies.action")),
        written.get("policies.priority", 0),
        written.get("policies.message", "").strip(),
        origin,
    )
    if _kind(written) == "http":
        hosts, methods = written.all("policies.match.host"), written.all("policies.match.method")
        return HttpRule(*common, hosts, methods, _parse_paths(written, UrlPattern))
    patterns = _parse_paths(written, lambda glob: PathPattern.parse(glob, workspace))
    if not patterns:
        raise _Mistake(origin, 'a file rule needs a `path`; for the whole workspace write "**"')
    return FileRule(*common, patterns, written.get("policies.match.operation", ""))


def _kind(written: Settings) -> str:
    kind: str = written.get("policies.match.kind", "")
    for key, implied in (("host", "http"), ("method", "http"), ("operation", "file"), ("path", "")):
        if origin := written.origins.get(f"policies.match.{key}"):
            if not written.entries(f"policies.match.{key}"):
                raise _Mistake(
                    origin, f"`{key}` is empty; give it a value, or remove it to match every {key}"
                )
            if kind and implied and implied != kind:
                raise _Mistake(
                    origin, f"`{key}` is for {implied} rules, and this is a {kind} rule; remove it"
                )
            kind = kind or implied
    if not kind:
        raise _Mistake(
            written.origins["policies.match"], "say what this matches: add `kind: http` or `kind: file`"
        )
    return kind


def _parse_paths[T](written: Settings, parse: Callable[[str], T]) -> tuple[T, ...]:
    patterns = []
    for text, origin in written.entries("policies.match.path"):
        try:
            patterns.append(parse(text))
        except ValueError as error:
            raise _Mistake(origin, f"`path` cannot take this value: {error}") from None
    return tuple(patterns)
