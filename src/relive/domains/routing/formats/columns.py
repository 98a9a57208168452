"""Which column of a list of stops is what: by the user's word, by heading, and by its cells."""

from collections.abc import Collection, Sequence

from relive.base.errors import UsageError
from relive.base.text import key, words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.accounting import refuse_unexplained
from relive.domains.routing.formats.fleet import LOADS, Fleet
from relive.domains.routing.formats.options import STOP_ROLES, Options
from relive.domains.routing.formats.times import mostly
from relive.tables.cells import DATE, UNITS, dimension_of, is_error, is_number
from relive.tables.columns import Column
from relive.tables.table import Table

PAIRS = (("latitude", "longitude"), ("x", "y"))
ADVICE = (
    "Name a time with --columns opens=, closes=, window= or service=, and a load with demand=. "
    "A second load is volume=, and needs --volume-capacity."
)


def has_coordinates(header: Sequence[str], options: Options) -> bool:
    """Whether a row names two coordinates."""
    present = {key(heading) for heading in header}
    roles = {role for role, heading in options.roles if key(heading) in present}
    found = roles | {headings.meaning(heading).role for heading in header}
    return any(set(pair) <= found for pair in PAIRS)


def measure_of(column: Column) -> str | None:
    """What a column of loads measures, such as mass or pallets, if it says."""
    heading = set(words(column.heading))
    if unit := column.unit:
        return dimension_of(unit).split()[0] if unit.split()[-1] in UNITS else f"{unit}s"
    if thing := headings.counted_thing(column.heading):
        return thing
    return "mass" if heading & headings.MASSES else None


class Columns:
    """The role of each column of a table. A column that may hold a constraint must get one."""

    def __init__(
        self,
        table: Table,
        options: Options,
        taken: Collection[int],
        given: dict[str, int],
        fleet: Fleet | None,
    ) -> None:
        """`taken` are columns that are read elsewhere; `given` are roles that the format fixes."""
        self._table, self._options, self._fleet = table, options, fleet
        self.roles = dict(given)
        for role, heading in options.roles:
            if not (fleet and fleet.takes(role, heading)):
                if role not in STOP_ROLES:
                    raise UsageError(f"{role} is for a fleet's column, and none is '{heading}'.")
                self.roles[role] = table.find(heading)
        self.named = set(self.roles)
        """The roles that were not guessed."""
        self.remarks: dict[str, str] = {}
        self.taken = set(taken)
        self._ignored = options.ignored_in(table)
        self._meanings = [headings.meaning(heading) for heading in table.header]
        self._take_places()
        self._take_times()
        self._take_date()
        for role in ("capacity", "volume_capacity", "vehicles"):
            self._take_only(role, [index for index in self._headed(role) if table.filled(index)])
        self._take_name()

    def take_loads(self, limited: Collection[str]) -> None:
        """Choose the columns that the capacities limit. `limited` names those that are given."""
        table = self._table
        volumes = [index for index in self._headed("volume") if self._holds_numbers(index)]
        amounts = [
            index
            for index in self._headed("demand")
            if self._meanings[index].certain or (limited and self._holds_numbers(index))
        ]
        amounts.sort(key=lambda index: (not table.filled(index), self._meanings[index].rank))
        wanted = {load: self._fleet_measure(limit) for limit, load in LOADS.items()}
        for load, measure in wanted.items():
            alike = [i for i in amounts + volumes if measure and measure_of(table[i]) == measure]
            self._take_only(load, [index for index in alike[:1] if index in self._unused()])
        amounts, volumes = ([i for i in each if i in self._unused()] for each in (amounts, volumes))
        if amounts:
            best = self._meanings[amounts[0]]
            self._take_only("demand", [i for i in amounts if self._meanings[i] == best])
        if "volume_capacity" in limited:
            self._take_only("volume", volumes)
        elif limited:
            self._take_only("demand", volumes)
        for limit, load in LOADS.items():
            if limit in limited and load not in self.roles:
                raise UsageError(
                    f"A {limit.replace('_', ' ')} needs a {load} for each stop. Name its column "
                    f"with --columns {load}=HEADING, or leave out a fleet's column with --ignore."
                )
            measure = measure_of(table[self.roles[load]]) if load in self.roles else None
            if measure and wanted[load] not in (None, measure) and load not in self.named:
                raise UsageError(
                    f"The fleet's {limit.replace('_', ' ')} is in {wanted[load]}, and the stops' "
                    f"{quoted(table.heading(self.roles[load]))} in {measure}. If it is what "
                    f"the vehicles carry, give --columns {load}=HEADING."
                )

    def refuse_strays(self, matrix: list[int]) -> None:
        """Refuse a column of a matrix whose stop has no row, which would drop that stop."""
        for index in self._free():
            numbers = all(map(is_number, self._table.column(index)))
            if numbers and index >= min(matrix) - 1 and self._meanings[index].role is None:
                heading = self._table.heading(index)
                raise UsageError(
                    f"The matrix has a column {quoted(heading)} but no row of that name. "
                    "If it is no stop, give "
                    + self._table.ignore_line([index], self._options.ignore)
                )

    def searchable(self) -> list[int]:
        """The columns in which a word such as `depot` may mark a row."""
        return [*([self.roles["name"]] if "name" in self.roles else []), *self._free()]

    def account_for(self, index: int, role: str) -> None:
        """Record a further use of a column."""
        if index not in self.roles.values():
            self.roles[role] = index

    def refuse_constraints(self) -> None:
        """Refuse the columns without a role that may be constraints."""
        refuse_unexplained(self._table, self._free(), self._options, ADVICE)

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

    def _fleet_measure(self, limit: str) -> str | None:
        column = self._fleet.column(limit) if self._fleet else None
        return measure_of(column) if column else None

    def _holds_numbers(self, index: int) -> bool:
        return self._table[index].kind == "number"

    def _unused(self) -> list[int]:
        used = {*self.roles.values(), *self.taken, *self._ignored}
        return [index for index in range(len(self._table.header)) if index not in used]

    def _free(self) -> list[int]:
        """The columns that hold something and have no role yet."""
        return [index for index in self._unused() if any(self._table.column(index))]

    def _headed(self, role: str) -> list[int]:
        return [index for index in self._unused() if self._meanings[index].role == role]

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
        return self._meanings[index].role == "window" or times.holds_windows(self._table, index)

    def _take_times(self) -> None:
        table, ends = self._table, ("opens", "closes")
        if not self.roles.keys() & ends:
            self._take_only("window", list(filter(self._holds_windows, self._free())))
        for role in ("service", "shift"):
            spans = [index for index in self._headed(role) if mostly(table, index, times.is_span)]
            self._take_only(role, spans)
        if "window" in self.roles:
            return
        # Plain numbers under a heading such as "from" are times only beside a "to".
        is_pair = all(role in self.roles or self._headed(role) for role in ends)
        for role in ends:
            fitting = [
                index
                for index in self._headed(role)
                if (self._meanings[index].certain and table.filled(index))
                or mostly(table, index, lambda cell: _is_end(cell, is_pair))
            ]
            self._take_only(role, fitting)
        unknown = [index for index in self._free() if mostly(table, index, times.is_clock)]
        if len(unknown) == 2 and not self.roles.keys() & ends and self._may_pair(*unknown):
            self._take_pair(*unknown)

    def _take_date(self) -> None:
        """A column of dates beside times of day tells a night shift's evening from its morning."""
        table = self._table
        ends = [self.roles[role] for role in ("window", "opens", "closes") if role in self.roles]
        cells = [table.column(index) for index in ends]
        if not ends or any(DATE.search(cell) for column in cells for cell in column):
            return
        for index in self._free():
            dates, heading = table.column(index), set(words(table.header[index]))
            is_headed = "date" in heading and heading <= headings.TIME_FILLERS
            is_timed = all(any(row) for date, *row in zip(dates, *cells, strict=True) if date)
            days = set(table.filled(index))
            if is_headed and is_timed and len(days) > 1 and all(map(DATE.fullmatch, days)):
                self._take_only("date", [index])

    def _may_pair(self, *pair: int) -> bool:
        """Not if the headings say that the times are something else, such as a break."""
        phrases = (" ".join(words(self._table.header[index])) for index in pair)
        return not any(map(headings.OTHER_TIMES.search, phrases))

    def _take_pair(self, *pair: int) -> None:
        """Two columns of clock times are a window if one is never after the other."""
        for opens, closes in (pair, pair[::-1]):
            try:
                found = times.windows_in(self._table, {"opens": opens, "closes": closes})
            except UsageError:
                return
            if found and (found.bounds[:, 0] <= found.bounds[:, 1]).all():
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
            is_text = table[index].kind == "text" and not times.holds_times(table, index)
            phrase = " ".join(words(table.header[index]))
            return is_text and not (
                headings.UNSUPPORTED.search(phrase) or headings.ABOUT_TIME.search(phrase)
            )

        if "name" not in self.roles and (candidates := list(filter(could_name, self._free()))):
            self.roles["name"] = min(candidates, key=merit)


def _is_end(cell: str, is_pair: bool) -> bool:
    return times.is_clock(cell) or is_error(cell) or (is_pair and is_number(cell))
