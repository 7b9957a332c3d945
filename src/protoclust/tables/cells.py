"""What the text of one cell means: a gap, a number, a date, a category or a name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping

from protoclust.tables.database import literal, literals

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "\\n")
# These could be categories, but among numbers they can only be gaps.
NO_NUMBER = (*MISSING, "none", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}")

_DECISIVE_LEAD = 2000
_MINUS = "\N{MINUS SIGN}"
_SPACES = " \t\r\n\N{NO-BREAK SPACE}"
_GROUPERS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_THOUSANDS = {".": f"[,{_GROUPERS}]", ",": f"[.{_GROUPERS}]"}

# By decimal mark. Python and DuckDB read these patterns alike, but for the scripts that \d covers.
NUMBER = {
    mark: rf"[-+{_MINUS}]?(([1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+|\d+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?"
    for mark, group in _THOUSANDS.items()
}
_NUMBER = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_EITHER_NUMBER = re.compile("|".join(NUMBER.values()))
_UNIT = re.compile(r"\s?[$€£¥₹%()]\s?")
_CODE = re.compile(r"0\d+|\d{17,}")
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d{4}-(0\d|1[012])"
    r"|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ](\d\d){1,2}|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T]\d\d?:.*)?"
    r"|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?"
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_gap(cell: str) -> bool:
    """Whether `cell` stands for a missing number."""
    return cell.strip().lower() in NO_NUMBER


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell.strip()))


def is_code(cell: str) -> bool:
    """Whether `cell` has digits that a number would lose: leading zeros, or too many."""
    return bool(_CODE.fullmatch(cell.strip()))


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is meant as a number, even one that cannot be read, like $5 or #DIV/0!."""
    cell = cell.strip()
    if _EITHER_NUMBER.fullmatch(cell):
        return True
    if cell.lower().lstrip("+-") in ("inf", "infinity") or re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        return True
    return bool(_EITHER_NUMBER.fullmatch(_UNIT.sub("", unicodedata.normalize("NFKC", cell))))


def are_numbers(counts: Mapping[str, int]) -> bool:
    """Whether most of the cells that are filled are meant as numbers."""
    votes = (
        count if looks_numeric(cell) else -count
        for cell, count in counts.items()
        if not is_gap(cell)
    )
    return sum(votes) > 0


def find_decimal(cells: Iterable[str], is_point_usual: bool) -> str | None:
    """The decimal mark that most of the telling cells use, or None if no cell has a mark.

    Examples
    --------
    >>> find_decimal(["1.234", "0,5"], True), find_decimal(["1,234", "0.5"], False)
    (',', '.')
    """
    lead, doubtful = 0, []
    for cell in (cell.strip() for cell in cells if "." in cell or "," in cell):
        if abs(lead) > _DECISIVE_LEAD:
            break
        by_point, by_comma = (bool(number.fullmatch(cell)) for number in _NUMBER.values())
        lead += by_point - by_comma
        if by_point and by_comma:
            doubtful.append(cell)
    if lead:
        return "." if lead > 0 else ","
    for cell in doubtful:
        if "," in cell or not is_point_usual:
            raise ValueError(
                f"{cell!r} could have a decimal mark or a thousands separator. "
                "Give the decimal mark with --decimal point or --decimal comma."
            )
    return "." if doubtful else None


def number_sql(text: str, decimal: str) -> str:
    """SQL for the number in `text`: NULL for a gap, and infinity for anything unreadable."""
    cell = f"trim({text}, {literal(_SPACES)})"
    digits = f"regexp_replace({cell}, {literal(_THOUSANDS[decimal])}, '', 'g')"
    spelled = f"""CASE
        WHEN {text} IS NULL OR list_contains({literals(NO_NUMBER)}, lower({cell})) THEN NULL
        WHEN regexp_full_match({cell}, {literal(NUMBER[decimal])})
            THEN translate({digits}, ',{_MINUS}', '.-')::DOUBLE
        ELSE 'inf'::DOUBLE END"""
    plain = text if decimal == "." else f"replace(replace({text}, '.', '!'), ',', '.')"
    return f"coalesce(try_cast({plain} AS DOUBLE), {spelled})"


def spelling(cell: str) -> str:
    """`cell` without what a reader cannot see, and without the ".0" of a whole number."""
    cell = unicodedata.normalize("NFC", cell.strip(_SPACES + "\0"))
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def category_key(cell: str) -> str:
    """What the spellings of one category share. In short codes, letter case may matter.

    Examples
    --------
    >>> [category_key(cell) for cell in (" Adelie.", "ADELIE", "a", "A", "7.0")]
    ['adelie', 'adelie', 'a', 'A', '7']
    """
    cell = unicodedata.normalize("NFKC", spelling(cell))
    return " ".join(cell.casefold().removesuffix(".").split()) if len(cell) > 2 else cell


def name_key(name: str) -> str:
    """What the spellings of one column name share: "Body Mass" is "body_mass"."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
