"""Small pieces of the sentences that people read."""

from collections.abc import Iterable, Sequence


def first_few(items: Sequence[str], limit: int) -> list[str]:
    """The first items, and a count of the rest."""
    return list(items) if len(items) <= limit else [*items[:limit], f"and {len(items) - limit} more"]


def suggest(word: str, choices: Iterable[str]) -> str:
    """A clause that offers the nearest valid word, or else the valid words."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6):
        return f"did you mean `{by_lower[close[0]]}`?"
    return (
        "choose from " + ", ".join(first_few(list(by_lower.values()), 16))
        if by_lower
        else "there is none yet"
    )
