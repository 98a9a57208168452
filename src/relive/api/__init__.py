"""The public functions. Each tells a game or a log from an environment, and hands over."""
