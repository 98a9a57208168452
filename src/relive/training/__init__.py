"""The one training loop, and setting a run up for it: devices, seeds and ranks."""
