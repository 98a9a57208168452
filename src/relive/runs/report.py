"""An earlier import path of `relive.report`, kept for code that uses it."""

from relive.report import write_report

__all__ = ["write_report"]
