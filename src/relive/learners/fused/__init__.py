"""Gradients of plain MLPs, worked out by hand on NumPy views of the modules' own weights.

For a small network, torch spends most of an update on dispatch and on building the graph. Each
class here stands in for a learner's autograd class where its `accepts` says so, and is tested to
give the same gradients. An encoder in front of the MLP still goes through autograd.

Activations are `[features, batch]`, so that the vector lanes run along the batch.
"""
