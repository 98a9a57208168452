"""SUMO's time-of-day switches (WAUTs), which put one plan of a signal in place of another."""

import gzip
from collections.abc import Collection, Sequence
from itertools import pairwise
from math import inf
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sumolib.miscutils import parseTime


class Timetables:
    """Those in a scenario's additional files, which SUMO has already accepted."""

    def __init__(self, files: Sequence[str]) -> None:
        self._roots = {file: _read(Path(file)) for file in files}

    def programmes(self, begin: float, end: float) -> dict[str, list[str]]:
        """For each signal with a timetable, the programmes that it runs between these times."""
        roots = [root for root in self._roots.values() if root is not None]
        wauts = {waut.get("id"): waut for root in roots for waut in root.iter("WAUT")}
        return {
            use.attrib["junctionID"]: _running(wauts[use.get("wautID")], begin, end)
            for root in roots
            for use in root.iter("wautJunction")
        }

    def without(self, signals: Collection[str], folder: Path) -> list[str]:
        """The files, with copies in `folder` in place of those that switch these signals."""
        files = []
        for number, (file, root) in enumerate(self._roots.items()):
            uses = [
                (parent, child)
                for parent in ([] if root is None else root.iter())
                for child in parent.findall("wautJunction")
                if child.get("junctionID") in signals
            ]
            for parent, use in uses:
                parent.remove(use)
            files.append(str(folder / f"{number}.add.xml") if uses else file)
            if uses:
                ElementTree.ElementTree(root).write(files[-1], encoding="utf-8")
        return files


def _read(path: Path, included: bool = False) -> Element | None:
    """The file with all that it includes; None for one that is sure to hold no timetable."""
    data = path.read_bytes()
    data = gzip.decompress(data) if path.suffix == ".gz" else data
    if not (included or b"waut" in data.lower() or b"<include" in data):
        return None
    root = ElementTree.fromstring(data)
    for parent in list(root.iter()):
        for place, child in reversed(list(enumerate(parent))):
            if child.tag == "include":
                inner = _read(path.parent / child.attrib["href"], included=True)
                assert inner is not None
                parent[place : place + 1] = inner if inner.tag.startswith("add") else [inner]
    return root


def _running(waut: Element, begin: float, end: float) -> list[str]:
    start = parseTime(waut.get("refTime", "0"))
    switches = [(-inf, waut.attrib["startProg"])]
    switches += [(start + parseTime(s.attrib["time"]), s.attrib["to"]) for s in waut]
    repeats = parseTime(waut.get("period", "0")) > 0
    spans = pairwise([*switches, (inf, "")])
    running = [name for (on, name), (off, _) in spans if repeats or (on < end and off > begin)]
    return list(dict.fromkeys(running))
