"""The applications. Each is one folder that plugs into the core by name."""
