"""Which column of a list of stops is what: by the user's word, by heading, and by its cells."""

import math
from collections.abc import Callable, Collection, Sequence

from relive.base.errors import UsageError, suggest
from relive.base.text import key, warn, words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.options import Options
from relive.tables.numbers import is_number
from relive.tables.tables import Table

ROLES = (
    *("name", "x", "y", "latitude", "longitude", "demand", "volume", "opens", "closes", "window"),
    *("service", "capacity", "volume_capacity", "vehicles", "shift"),
)
PAIRS = (("latitude", "longitude"), ("x", "y"))
SAMPLE = 1000  # cells by which a column is judged


def named_roles(options: Options) -> dict[str, str]:
    """The heading that the user gave for each role."""
    named = {}
    for pair in options.columns:
        role, equals, heading = pair.partition("=")
        role = role.strip().lower().replace("-", "_")
        if role not in ROLES:
            role = headings.meaning(role).role or role
        if not equals or role not in ROLES:
            raise UsageError(f"--columns takes ROLE=HEADING, not '{pair}'. {suggest(role, ROLES)}")
        named[role] = heading
    return named


def has_coordinates(header: Sequence[str], options: Options) -> bool:
    """Whether a row names two coordinates."""
    present = {key(heading) for heading in header}
    roles = {role for role, heading in named_roles(options).items() if key(heading) in present}
    found = roles | {headings.meaning(heading).role for heading in header}
    return any(set(pair) <= found for pair in PAIRS)


def mostly(table: Table, index: int, test: Callable[[str], bool]) -> bool:
    """Whether at least half of a column's filled cells pass a test."""
    cells = [cell for cell in table.filled(index) if cell.lower() not in times.ANY_TIME]
    cells = cells[:: 1 + len(cells) // SAMPLE]
    return bool(cells) and 2 * sum(map(test, cells)) >= len(cells)


def place_of(table: Table, role: str) -> times.Place:
    """Names a row's cell of this role in a message."""
    return lambda row: f"{table.where(row)}: the {role.replace('_', ' ')}"


class Columns:
    """The role of each column of a table. A column that may hold a constraint must get one."""

    def __init__(
        self, table: Table, options: Options, taken: Collection[int], given: dict[str, int]
    ) -> None:
        """`taken` are columns that are read elsewhere; `given` are roles that the format fixes."""
        self._table = table
        self.roles = given | {role: self._find(name) for role, name in named_roles(options).items()}
        self.remarks: dict[str, str] = {}
        self._accounted = set(taken)
        self._ignored = {self._find(heading) for heading in options.ignore}
        self._meanings = [headings.meaning(heading) for heading in table.header]
        self._take_places()
        self._take_times()
        for role in ("capacity", "volume_capacity", "vehicles"):
            self._take_only(role, [index for index in self._headed(role) if table.filled(index)])
        self._take_name()

    def take_loads(self, capacity: float | None, volume_capacity: float | None) -> None:
        """Choose the columns that the capacities limit."""
        table = self._table
        volumes = [index for index in self._headed("volume") if mostly(table, index, is_number)]
        amounts = [
            index
            for index in self._headed("demand")
            if self._meanings[index].certain or (capacity and mostly(table, index, is_number))
        ]
        if "demand" not in self.roles and amounts:
            amounts.sort(key=lambda index: self._load_rank(index, capacity))
            tied = [
                index for index in amounts if self._meanings[index] == self._meanings[amounts[0]]
            ]
            self._take_only("demand", tied)
        if volumes and volume_capacity:
            self._take_only("volume", volumes)
        elif volumes and capacity and "demand" not in self.roles:
            self._take_only("demand", volumes)
        for role, limit in (("demand", capacity), ("volume", volume_capacity)):
            if limit and role not in self.roles:
                raise UsageError(
                    f"A capacity needs a {role} for each stop. "
                    f"Name its column with --columns {role}=HEADING."
                )
        for index in sorted({*amounts, *volumes} & set(self._free())) if capacity else ():
            heading, used = table.heading(index), table.heading(self.roles["demand"])
            advice = f"For that column instead, give --columns demand={heading!r}."
            if index in volumes:
                advice = "To limit both, give --volume-capacity."
            warn(f"The capacity limits {quoted(used)}, and not {quoted(heading)}. {advice}")

    def refuse_strays(self, matrix: list[int]) -> None:
        """Refuse a column of a matrix whose stop has no row, which would drop that stop."""
        for index in self._free():
            numbers = all(map(is_number, self._table.column(index)))
            if numbers and index >= min(matrix) - 1 and self._meanings[index].role is None:
                heading = self._table.heading(index)
                raise UsageError(
                    f"The matrix has a column {quoted(heading)} but no row of that name. "
                    f"If it is no stop, give --ignore {heading!r}"
                )

    def searchable(self) -> list[int]:
        """The columns in which a word such as `depot` may mark a row."""
        return [*([self.roles["name"]] if "name" in self.roles else []), *self._free()]

    def account_for(self, index: int, role: str) -> None:
        """Record a further use of a column."""
        if index not in self.roles.values():
            self.roles[role] = index

    def refuse_constraints(self) -> None:
        """Refuse a column without a role that looks like a constraint; warn of times in notes."""
        table = self._table
        for index in self._free():
            heading, cells = table.heading(index), table.column(index)
            phrase = " ".join(headings.plain_words(heading))
            if headings.UNSUPPORTED.search(phrase):
                kind, advice = "a constraint that is not supported", "Solve"
            elif headings.ABOUT_TIME.search(phrase) or self._holds_times(index):
                kind = "a time window or a service time"
                advice = "Name it with --columns opens=, closes=, window= or service=. Or solve"
            else:
                rows = [row for row, cell in enumerate(cells) if times.MENTION.search(cell)]
                for row in rows[:1]:
                    warn(
                        f"{table.where(row)} has {quoted(cells[row])} in {quoted(heading)}, a time "
                        "that the routes do not keep to. Put it in a column called window."
                    )
                continue
            row = next(row for row, cell in enumerate(cells) if cell)
            raise UsageError(
                f"The column {quoted(heading)} ({table.noun.lower()} {table.lines[row]}: "
                f"{quoted(cells[row])}) looks like {kind}. "
                f"{advice} without it: --ignore {heading!r}"
            )

    def describe(self) -> str:
        """One line that says which column was taken for what, and which were passed over."""
        table, parts = self._table, []
        for role, index in sorted(self.roles.items(), key=lambda item: item[1]):
            remark = f" ({self.remarks[role]})" if self.remarks.get(role) else ""
            parts.append(f"{role.replace('_', ' ')} = {quoted(table.heading(index))}{remark}")
        unused = sorted({*self._free(), *self._ignored} - set(self.roles.values()))
        passed = [quoted(table.heading(index)) for index in unused]
        passed += [f"the title {quoted(title)}" for title in table.titles]
        return f"Columns: {', '.join(parts)}. Passed over: {listed(passed) or 'none'}."

    def _find(self, heading: str) -> int:
        header = list(map(self._table.heading, range(len(self._table.header))))
        matches = [index for index, known in enumerate(header) if key(known) == key(heading)]
        if not matches:
            raise UsageError(f"There is no column '{heading}'. {suggest(heading, header[:40])}")
        return header.index(heading) if heading in header else matches[0]

    def _unused(self) -> list[int]:
        used = {*self.roles.values(), *self._accounted, *self._ignored}
        return [index for index in range(len(self._table.header)) if index not in used]

    def _free(self) -> list[int]:
        """The columns that hold something and have no role yet."""
        return [index for index in self._unused() if any(self._table.column(index))]

    def _headed(self, role: str) -> list[int]:
        return [index for index in self._unused() if self._meanings[index].role == role]

    def _holds_times(self, index: int) -> bool:
        return mostly(self._table, index, times.is_clock) or self._holds_windows(index)

    def _take_only(self, role: str, candidates: list[int]) -> None:
        if role in self.roles or not candidates:
            return
        if len(candidates) > 1:
            one, other = (quoted(self._table.heading(index)) for index in candidates[:2])
            raise UsageError(
                f"The columns {one} and {other} both give the {role.replace('_', ' ')}. "
                f"Choose one with --columns {role}=HEADING, or leave one out with --ignore."
            )
        self.roles[role] = candidates[0]

    def _take_places(self) -> None:
        named = [pair for pair in PAIRS if self.roles.keys() & pair]
        for pair in named or PAIRS:
            if all(role in self.roles or self._headed(role) for role in pair):
                for role in pair:
                    self._take_only(role, self._headed(role))
                return
        if named:
            raise UsageError("Name both coordinates: --columns {}=... {}=...".format(*named[0]))

    def _holds_windows(self, index: int) -> bool:
        """Ranges such as 9-12 may be house numbers, unless the column holds nothing else."""
        table = self._table
        if self._meanings[index].role == "window":
            return True
        if not mostly(table, index, times.is_window):
            return False
        cells = {cell for cell in table.filled(index) if cell.lower() not in times.ANY_TIME}
        return any(map(times.MENTION.search, cells)) or all(map(times.is_window, cells))

    def _take_times(self) -> None:
        table, ends = self._table, ("opens", "closes")
        if not self.roles.keys() & ends:
            self._take_only("window", list(filter(self._holds_windows, self._free())))
        for role in ("service", "shift"):
            spans = [index for index in self._headed(role) if mostly(table, index, times.is_span)]
            self._take_only(role, spans)
        if "window" in self.roles:
            if self.roles.keys() & ends:
                raise UsageError("Name either the window, or when it opens and closes.")
            return
        # Plain numbers under a heading such as "from" are times only beside a "to".
        is_pair = all(role in self.roles or self._headed(role) for role in ends)
        for role in ends:
            fitting = [
                index
                for index in self._headed(role)
                if (self._meanings[index].certain and table.filled(index))
                or mostly(table, index, lambda c: times.is_clock(c) or (is_pair and is_number(c)))
            ]
            self._take_only(role, fitting)
        unknown = [index for index in self._free() if mostly(table, index, times.is_clock)]
        if len(unknown) == 2 and not self.roles.keys() & ends:
            self._take_pair(*unknown)

    def _take_pair(self, *pair: int) -> None:
        """Two columns of clock times are a window if one is never after the other."""
        for opens, closes in (pair, pair[::-1]):
            cells = self._table.column(opens), self._table.column(closes)
            try:
                early, late = times.read_windows(*cells, str, "").bounds.T
            except UsageError:
                return
            if (early <= late).all():
                self.roles |= {"opens": opens, "closes": closes}
                return

    def _take_name(self) -> None:
        """The best heading, unless it is vague and another column tells the stops apart better."""
        table = self._table

        def merit(index: int) -> tuple[bool, int, int]:
            role, rank, _ = self._meanings[index]
            rank = rank if role == "name" else len(headings.NAMES)
            if rank < headings.VAGUE_NAMES:
                return False, 0, rank
            return True, -len(set(table.filled(index))), rank

        def could_name(index: int) -> bool:
            role, cells = self._meanings[index].role, table.column(index)
            if role is not None or not all(cells) or len(set(cells)) < len(cells):
                return role == "name"
            is_text = not (mostly(table, index, is_number) or self._holds_times(index))
            phrase = " ".join(words(table.header[index]))
            return is_text and not (
                headings.UNSUPPORTED.search(phrase) or headings.ABOUT_TIME.search(phrase)
            )

        if "name" not in self.roles and (candidates := list(filter(could_name, self._free()))):
            self.roles["name"] = min(candidates, key=merit)

    def _load_rank(self, index: int, capacity: float | None) -> tuple[bool, int]:
        """A column in which most stops would overfill a vehicle is not what the capacity is for."""

        def overfills(cell: str) -> bool:
            return cell.isdecimal() and float(cell) > (capacity or math.inf)

        unfit = not self._table.filled(index) or mostly(self._table, index, overfills)
        return unfit, self._meanings[index].rank
