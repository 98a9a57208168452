"""The one training loop, and all that drives it: setting a run up, seeds, tuning and ranks."""
