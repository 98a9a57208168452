"""Gradients of plain networks, worked out by hand on NumPy views of the modules' own weights.

For a small network, torch spends most of an update on dispatch and on building the graph. Each
class here stands in for a learner's autograd class where its `accepts` says so, and is tested to
give the same gradients. A user's encoder in front of the MLP still goes through autograd.

An MLP's activations are `[features, batch]`, so that the vector lanes run along the batch.
"""
