"""The `relive` command: verbs, progress display and error messages."""
