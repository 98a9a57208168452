"""The formats of files: each reader gives the fields of a `Problem`."""
