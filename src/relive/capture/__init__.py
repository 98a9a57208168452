"""Records a torch function once, and replays it on fixed buffers. It knows nothing of RL.

A small network spends its time in torch's dispatch, not in arithmetic. So `tracing` notes the
operations of one call, `lowering`, `merging` and `fusion` turn them into instructions for
`relive.kernels`, `scheduling` deals them to threads, and `program` gives them memory. `purity` says
whether a call may be replayed and under which `guards`, `recording` compares the replay with
autograd, and `function` decides when to do each.
"""

from relive.capture.function import Capture
from relive.capture.known import pure
from relive.capture.modes import training

__all__ = ["Capture", "pure", "training"]
