"""Turns a policy's options into the detectors that it asks for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from egressguard.detect import assignments, catalogue, credentials, logins, patterns
from egressguard.detect.detector import Detector, Label
from egressguard.detect.tables import Column
from egressguard.detect.text import Sweep
from egressguard.model import Category, ScanOptions

if TYPE_CHECKING:
    from egressguard.detect.names import NameFinder


class Selection(Struct):
    detectors: list[Detector] = []
    sweeps: list[Sweep] = []
    columns: list[Column] = []
    names: "NameFinder | None" = None
    slow_starts: list[Callable[[], object]] = []

    def warm_up(self) -> None:
        for start in self.slow_starts:
            start()


def select(options: ScanOptions, cache: Path | None) -> Selection:
    def wanted(label: Label) -> bool:
        return label.category in options.categories or label.type in options.entities

    chosen = Selection()
    kinds = [kind for kind in catalogue.load_kinds(options.catalogues, cache) if wanted(kind.label)]
    named = [(kind.label, kind.named, kind.pattern) for kind in kinds if kind.named]
    if named or any(map(wanted, assignments.LABELS)):
        chosen.detectors += [assignments.detector(named), *logins.DETECTORS]
        chosen.columns.append(logins.COLUMN)
    chosen.detectors += credentials.detectors(kinds)
    if options.patterns and wanted(patterns.POLICY_PATTERN):
        chosen.sweeps.append(patterns.PolicyPatterns(options.patterns).find)
    if options.categories - {Category.CREDENTIAL} or options.entities or options.recognizers:
        _add_personal(chosen, options, wanted, cache)
    return chosen


def _add_personal(
    chosen: Selection, options: ScanOptions, wanted: Callable[[Label], bool], cache: Path | None
) -> None:
    from egressguard.detect import contacts, identifiers, presidio

    built_in = identifiers.DETECTORS | contacts.DETECTORS
    chosen.detectors += [detector for label, detector in built_in.items() if wanted(label)]
    columns = {identifiers.SSN: identifiers.SSN_COLUMN, contacts.PHONE: contacts.PHONE_COLUMN}
    chosen.columns += [column for label, column in columns.items() if wanted(label)]
    chosen.slow_starts += [identifiers.warm_up, contacts.warm_up]
    named = (options.entities & presidio.RECOGNIZERS.keys()) - {label.type for label in built_in}
    if named or options.recognizers:
        from egressguard.detect.recognizers import Recognizers

        chosen.sweeps.append(Recognizers(sorted(named), options.recognizers, cache).find)
    if entities := options.entities & {"PERSON", "LOCATION"}:
        from egressguard.detect.names import NameFinder

        chosen.names = NameFinder(entities, dict(options.name_models))
        chosen.slow_starts.insert(0, chosen.names.start)
