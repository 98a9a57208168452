"""Experience in, updated weights out."""
