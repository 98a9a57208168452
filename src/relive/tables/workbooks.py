"""A workbook's cells, with its errors, merged ranges, units and uncomputed formulas in sight."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from relive.base.errors import UsageError, import_extra
from relive.base.text import MAX_BYTES, tidy
from relive.base.wording import quoted
from relive.tables.cells import UNCOMPUTED, Amount, cell_text, is_number
from relive.tables.table import MAX_CELLS

_ODS_HIDDEN = re.compile(rb'value-type="error"|number-rows-spanned="(?!1")')
_UNIT_FORMAT = re.compile(r"[#0,.]*[#0] *([^\W\d_]+3?)\.? *")
"""Not one that scales: with a last comma, as in `0.0,"t"`, the number is not in that unit."""


class Grid(NamedTuple):
    """A sheet's cells, from A1 on."""

    name: str
    rows: list[list[str]]
    hidden: bool
    hides_errors: bool
    """Whether an empty cell may stand for an error or for part of a merged range."""


def read_grids(content: bytes, extra: str) -> list[Grid]:
    """The sheets that hold anything, the visible ones first. `extra` brings the reader."""
    calamine = import_extra("python_calamine", extra)
    try:
        parts, units, hides_errors = _sheet_parts(content)
        book, grids = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)), []
        for about in book.sheets_metadata:
            marked = list(_marked_cells(parts.get(about.name, b""), about.name, units))
            rows = _rows(book.get_sheet_by_name(about.name), marked)
            hidden = about.visible != calamine.SheetVisibleEnum.Visible
            if any(map(any, rows)):
                grids.append(Grid(tidy(about.name), rows, hidden, hides_errors))
    except (calamine.CalamineError, zipfile.BadZipFile, expat.ExpatError, KeyError) as error:
        raise UsageError(f"This is not a workbook that can be read ({error}).") from None
    return sorted(grids, key=lambda grid: grid.hidden)


def _rows(sheet: Any, marked: list[tuple[int, int, str]]) -> list[list[str]]:
    corners = [sheet.end or (0, 0), *((row, column) for row, column, _ in marked)]
    height, width = (max(sizes) + 1 for sizes in zip(*corners, strict=True))
    _require_small(sheet.name, height * width)
    rows = [list(map(cell_text, values)) for values in sheet.to_python(skip_empty_area=False)]
    rows = [row + [""] * (width - len(row)) for row in rows + [[]] * (height - len(rows))]
    for row, column, text in marked:
        rows[row][column] = text
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if top < height and left < width:
            is_title = sum(map(bool, rows[top])) == 1
            span = 1 if is_title else min(right + 1, width) - left
            for cells in rows[top : bottom + 1]:
                cells[left : left + span] = [rows[top][left]] * span
    return rows


def _require_small(name: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"The sheet {quoted(name)} has over {MAX_CELLS:,} cells. Save it as CSV.")


def _sheet_parts(content: bytes) -> tuple[dict[str, bytes], dict[str, str], bool]:
    """An .xlsx file's sheets in XML and `_units`, and whether another format may hide errors."""
    if not content.startswith(b"PK"):
        return {}, {}, True
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise UsageError(f"It unpacks to more than the limit of {MAX_BYTES >> 20} MB.")
        if "xl/workbook.xml" not in (names := archive.namelist()):
            is_ods = "content.xml" in names
            return {}, {}, not is_ods or bool(_ODS_HIDDEN.search(archive.read("content.xml")))
        links = _parsed(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
        sheets = _parsed(archive.read("xl/workbook.xml")).iter("sheet")
        paths = {one.get("name", ""): posixpath.normpath(targets[one.get("id")]) for one in sheets}
        units = _units(_parsed(archive.read("xl/styles.xml"))) if "xl/styles.xml" in names else {}
        return {name: archive.read(path[1:]) for name, path in paths.items()}, units, False


def _units(styles: ElementTree.Element) -> dict[str, str]:
    """For each style whose number format shows a unit, as `0.0 "t"` does, that unit."""
    by_format = {}
    for one in styles.iterfind("numFmts/numFmt"):
        shown = re.sub(r'["\\]|_.', "", one.get("formatCode", "").partition(";")[0])
        if (found := _UNIT_FORMAT.fullmatch(shown.replace("³", "3"))) and is_number(
            f"1 {found[1]}"
        ):
            by_format[one.get("numFmtId")] = found[1]
    formats = (one.get("numFmtId") for one in styles.iterfind("cellXfs/xf"))
    return {str(style): by_format[id] for style, id in enumerate(formats) if id in by_format}


def _parsed(xml: bytes) -> ElementTree.Element:
    """Without namespaces, which writers of workbooks spell in several ways or leave undeclared."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()

    def local(name: str) -> str:
        return name.rpartition(":")[2]

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(local(tag), {local(name): value for name, value in attributes.items()})

    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda tag: builder.end(local(tag))
    parser.Parse(xml, True)
    return builder.close()


def _marked_cells(
    xml: bytes, name: str, units: Mapping[str, str]
) -> Iterator[tuple[int, int, str]]:
    """What calamine does not show: errors, formulas without a result, and the units of formats."""
    _require_small(name, xml.count(b"</c>"))
    if not (units or re.search(rb"""t=["']e["']|[<:]f[ >]""", xml)):
        return
    row = -1
    for element in _parsed(xml).iter("row"):
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            letters = reversed(cell.get("r", "").rstrip("0123456789"))
            stated = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters))
            column = stated - 1 if stated else column + 1
            result, kind = cell.findtext("v"), cell.get("t")
            if kind == "e":
                yield row, column, result or "#N/A"
            elif cell.find("f") is not None and not result and (kind, result) != ("str", ""):
                yield row, column, UNCOMPUTED
            elif result and kind in (None, "n") and (unit := units.get(cell.get("s", "0"))):
                yield row, column, Amount(f"{cell_text(float(result))} {unit}")
