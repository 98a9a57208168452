"""What a scenario's files say about its plans that a running SUMO does not tell."""

import gzip
import re
from collections.abc import Collection, Iterator, Sequence
from math import inf
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sumolib.miscutils import parseTime

_OF_INTEREST = re.compile(rb"wautJunction|<WAUT|<include|minDur")
_PLAN_OR_COMMENT = re.compile(rb"<!--.*?-->|(<tlLogic\b.*?</tlLogic>)", re.DOTALL)
_PATHS = "file", "dest", "output", "edgesFile"


class PlanFiles:
    """The network and the additional files, which SUMO has already accepted."""

    def __init__(self, network: str, additional: Sequence[str]) -> None:
        self._network = network
        self._roots = {file: _read(Path(file)) for file in additional}

    def fixed_lines(self) -> set[tuple[str, str, int]]:
        """The signal, programme and place of each line whose minDur and maxDur are the same.

        In a static plan, SUMO reports every line without limits like that.
        """
        plans = list(self._all("tlLogic"))
        for file in self._network.split(","):
            if b"minDur" in (data := _content(Path(file))):
                found = filter(None, _PLAN_OR_COMMENT.findall(data))
                plans += [ElementTree.fromstring(plan.decode(errors="replace")) for plan in found]
        return {
            (plan.attrib["id"], plan.get("programID", ""), place)
            for plan in plans
            for place, line in enumerate(plan.iterfind("phase[@state]"))
            if {"minDur", "maxDur"} <= line.attrib.keys()
            and parseTime(line.attrib["minDur"]) == parseTime(line.attrib["maxDur"])
        }

    def timetables(self, begin: float, end: float) -> dict[str, list[str]]:
        """For each signal with time-of-day switches (a WAUT), its programmes in this period."""
        wauts = {waut.get("id"): waut for waut in self._all("WAUT")}
        return {
            use.attrib["junctionID"]: _running(wauts[use.get("wautID")], begin, end)
            for use in self._all("wautJunction")
        }

    def without_timetables(self, signals: Collection[str], folder: Path) -> list[str]:
        """The additional files, with copies in `folder` for those that switch these signals."""
        files = []
        for number, (file, root) in enumerate(self._roots.items()):
            uses = [
                (parent, child)
                for parent in root.iter()
                for child in parent.findall("wautJunction")
                if child.get("junctionID") in signals
            ]
            for parent, use in uses:
                parent.remove(use)
            files.append(str(folder / f"{number}.add.xml") if uses else file)
            if uses:
                ElementTree.ElementTree(root).write(files[-1], encoding="utf-8")
        return files

    def _all(self, tag: str) -> Iterator[Element]:
        return (element for root in self._roots.values() for element in root.iter(tag))


def _content(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _read(path: Path, included: bool = False) -> Element:
    """The file with all that it includes, and with paths that hold from any folder.

    One that says nothing of interest, such as a city's buildings, reads as empty.
    """
    data, folder = _content(path), path.parent.absolute()
    if not (included or _OF_INTEREST.search(data)):
        return Element("additional")
    root = ElementTree.fromstring(data)
    for element in list(root.iter()):
        for name in ("value",) if element.get("key") == "file" else _PATHS:
            if element.get(name) and not element.attrib[name].startswith(("$", "~")):
                element.set(name, str(folder / element.attrib[name]))
        for place, child in reversed(list(enumerate(element))):
            if child.tag == "include":
                inner = _read(folder / child.attrib["href"], included=True)
                element[place : place + 1] = inner if inner.tag.startswith("add") else [inner]
    return root


def _running(waut: Element, begin: float, end: float) -> list[str]:
    start, period = (parseTime(waut.get(name, "0")) for name in ("refTime", "period"))
    switches = [
        (start + parseTime(s.attrib["time"]), s.attrib["to"]) for s in waut.iter("wautSwitch")
    ]
    if period > 0:  # Each switch comes again: its last time up to the begin, and its next.
        latest = [(begin - (begin - time) % period, name) for time, name in switches]
        switches = [(time + turn, name) for time, name in latest for turn in (0, period)]
        switches = [switch for switch in switches if switch[0] >= start]
    switches = sorted([(-inf, waut.attrib["startProg"]), *switches])
    first = [name for time, name in switches if time <= begin][-1]
    return list(dict.fromkeys([first, *(name for time, name in switches if begin < time < end)]))
