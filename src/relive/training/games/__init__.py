"""What a run on a game of several agents adds: its lineup, settings, learners and matches."""
