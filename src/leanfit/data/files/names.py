"""Column names: made distinct, and matched as people retype them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from leanfit.errors import DataError, did_you_mean

_MAX_LISTED = 10


def fold(text: str) -> str:
    """The text without the differences that a reader would not count."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def distinct_names(header: Iterable[str]) -> list[str]:
    """Names without surrounding spaces; a repeated `a` becomes `a.1`, `a.2` and so on."""
    names = [cell.strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]
    taken = set(names)
    uses: Counter[str] = Counter()
    for position, name in enumerate(names):
        if uses[name]:
            while f"{name}.{uses[name]}" in taken:
                uses[name] += 1
            names[position] = f"{name}.{uses[name]}"
            taken.add(names[position])
        uses[name] += 1
    return names


def match_columns(wanted: Collection[str], names: Iterable[str], role: str = "column") -> dict[str, str]:
    """Each wanted name's counterpart among `names`. An exact match wins, and is nobody else's."""
    exact, claimed = dict.fromkeys(names), set(wanted)
    spare = [name for name in exact if name not in claimed]
    alike = defaultdict(list)
    for name in spare:
        alike[fold(name)].append(name)
    found, missing = {}, []
    for name in dict.fromkeys(wanted):
        matches = [name] if name in exact else alike.pop(fold(name), [])
        matches = [match for match in matches if match.strip() == name.strip()] or matches
        if len(matches) > 1:
            raise DataError(f"The {role} {name!r} could be {' or '.join(map(repr, matches))}.")
        if matches:
            found[name] = matches[0]
        else:
            missing.append(name)
    if missing:
        raise DataError(_describe_missing(missing, spare, role))
    return found


def find_column(name: str, names: Iterable[str], role: str = "column") -> str:
    """The one of `names` that `name` means, ignoring surrounding spaces and letter case."""
    return match_columns([name], names, role)[name]


def _describe_missing(missing: list[str], spare: list[str], role: str) -> str:
    hints = "".join(did_you_mean(name, spare) for name in missing[:_MAX_LISTED])
    if spare and not hints:
        hints = f" The table has {_listed(spare)}."
    return f"There is no {role} named {_listed(missing)}.{hints}"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more


def find_columns(given: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns that options name. An entry that is no column's name may list several, with commas between."""
    known, found = list(names), []
    for entry in given:
        try:
            found.append(find_column(entry, known))
        except DataError:
            found += [find_column(part, known) for part in entry.split(",")]
    return list(dict.fromkeys(found))
