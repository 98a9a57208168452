"""Compiled operations on raw memory, and the loop that runs a list of them. No torch.

Nothing here checks a shape or a bound of its own arguments: `relive.capture` works those out once,
when it records a function.
"""
