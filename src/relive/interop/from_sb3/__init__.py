"""Stable-Baselines3 models as relive runs. This needs no SB3, and runs nothing from their files."""

from relive.interop.from_sb3.run import Imported, import_model

__all__ = ["Imported", "import_model"]
