"""The profile of an environment, and the rules that choose settings from it."""
