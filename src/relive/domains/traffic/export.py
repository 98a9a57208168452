"""A plan to take away: as a SUMO additional file, and as a timing sheet."""

import csv
import io
from collections.abc import Sequence
from itertools import accumulate
from xml.etree import ElementTree

from relive.base.text import as_cell
from relive.domains.traffic.plans import Programme
from relive.domains.traffic.signals import Signal, road_of

_LIGHTS = {"Green": "G", "Green, yielding": "g", "Yellow": "yY"}


def additional_file(programmes: Sequence[Programme], name: str) -> bytes:
    """SUMO runs these programmes once it is given the file, with `--additional-files`."""
    root = ElementTree.Element("additional")
    for signal, stages, _ in programmes:
        logic = ElementTree.SubElement(root, "tlLogic", id=signal, type="static", programID=name)
        for stage in stages:
            ElementTree.SubElement(logic, "phase", duration=str(stage.duration), state=stage.state)
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return content + b"\n"


def timing_sheet(programmes: Sequence[Programme], signals: Sequence[Signal]) -> bytes:
    """CSV with a row for each stage: when it begins, how long it lasts, and who may go."""
    text = io.StringIO()
    sheet = csv.writer(text)
    sheet.writerow(["Signal", "Cycle (s)", "Stage", "Start (s)", "Length (s)", "State", *_LIGHTS])
    for signal, (_, stages, _) in zip(signals, programmes, strict=True):
        *starts, cycle = accumulate((stage.duration for stage in stages), initial=0.0)
        names = []
        for phase in range(len(signal.phases)):
            following = signal.clearance(phase, (phase + 1) % len(signal.phases))
            names += [f"Phase {phase + 1}", *["Change"] * len(following)]
        for name, start, (state, seconds, *_) in zip(names, starts, stages, strict=True):
            shown = [_movements(signal, state, letters) for letters in _LIGHTS.values()]
            row = [signal.id, f"{cycle:g}", name, f"{start:g}", f"{seconds:g}", state, *shown]
            sheet.writerow(map(as_cell, row))
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel takes it for a code page.


def _movements(signal: Signal, state: str, letters: str) -> str:
    links = [link for link in signal.links if state[link.index_in_state] in letters]
    turns = dict.fromkeys(f"{road_of(link.lane)} to {road_of(link.exit)}" for link in links)
    walks = [f"crossing {index}" for index in signal.crossings if state[index] in letters]
    return "; ".join([*turns, *walks])
