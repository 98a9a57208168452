"""What a run keeps on disk: its config, folder, weights, checkpoint and metrics."""
