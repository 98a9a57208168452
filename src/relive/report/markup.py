"""The page is built as a tree, so that a name can only ever be text in it."""

import math
from xml.etree.ElementTree import Element

COLOURS = "#1f7fc4", "#e0650d", "#009e73", "#cc62a0", "#c9a100", "#7b61d9", "#3fbfd8", "#85807a"
DASHES = "solid", "dashed", "dotted"


def group_style(index: int) -> str:
    """The classes that give a section's group its colour and its dashes."""
    return f"g{index} colour{index % len(COLOURS)} dash{index // len(COLOURS) % len(DASHES)}"


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """`class_` stands for `class`, and `aria_label` for `aria-label`."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def number(value: float | None, digits: int = 4) -> str:
    """With about `digits` significant digits, and all those before the point."""
    if value is None:
        return "\N{EN DASH}"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def tick_label(value: float) -> str:
    """`50k` for 50,000."""
    thousands = int(math.log10(abs(value)) // 3) if value else 0
    if 1 <= thousands <= 3:
        return f"{value / 1000**thousands:.8g}{' kMG'[thousands]}"
    return f"{value + 0.0:.8g}"
