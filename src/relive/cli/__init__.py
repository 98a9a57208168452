"""The `relive` command: the core's verbs, and error messages."""
