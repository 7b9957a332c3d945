"""The names of a table's columns."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from protoclust.tables.io import cells
from protoclust.tables.io.messages import listing, quote

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")


class Columns:
    """Names, and how to find one that is spelled a little differently."""

    def __init__(self, names: Sequence[str] | None, width: int) -> None:
        self.is_named = names is not None
        self.names: list[str] = []
        self.blanks: set[str] = set()  # the names made up for blank ones
        self._places: dict[str, int] = {}
        self._alike = defaultdict(list)
        seen: Counter[str] = Counter()
        for place, given in enumerate(names or [""] * width):
            name = stem = given.strip() or f"column{place + 1}"
            while name in self._places:
                seen[stem] += 1
                name = f"{stem} ({seen[stem] + 1})"
            if self.is_named and not given.strip():
                self.blanks.add(name)
            self.names.append(name)
            self._places[name] = place
            self._alike[cells.name_key(name)].append(place)
        self.repeated = list(seen)
        # The columns that hold a DataFrame's index or R's row names, which lead and have no name.
        self.index = set(filter(_INDEX_NAME.fullmatch, self.names))
        if len(self.blanks) < width:
            self.index.update(takewhile(self.blanks.__contains__, self.names))

    def matches(self, name: str) -> list[int]:
        if name in self._places:
            return [self._places[name]]
        return self._alike.get(cells.name_key(name), [])

    def find(self, name: str) -> int:
        places = self.matches(name)
        if len(places) > 1:
            raise ValueError(f"{quote(name)} could be {listing([self.names[i] for i in places])}.")
        if not places:
            how = "The columns are" if self.is_named else "With no header, the columns are"
            raise ValueError(f"there is no column {quote(name)}. {how} {listing(self.names, 30)}.")
        return places[0]

    def resolve(self, names: Iterable[str | None]) -> list[str]:
        """The table's own spellings of `names`, once each."""
        return list(
            dict.fromkeys(self.names[self.find(name)] for name in names if name is not None)
        )
