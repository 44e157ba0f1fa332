"""Shortens the lists that reports print."""

import re


def like_names(entries: dict[str, str]) -> list[tuple[str, str]]:
    """Groups the names that differ only in their numbers, and have one text.

    Returns a label for each group, such as "h.*.mlp (6)", and its first name.
    """
    groups: dict[tuple[str, str], list[str]] = {}
    for name, text in entries.items():
        groups.setdefault((re.sub(r"\b\d+\b", "*", name), text), []).append(name)
    return [
        (f"{pattern} ({len(names)})" if names[1:] else names[0] or "the model", names[0])
        for (pattern, _), names in groups.items()
    ]
