"""Records a torch function once, and replays it on fixed buffers. It knows nothing of RL.

A small network spends its time in torch's dispatch, not in arithmetic. So `tracing` notes the
operations of one call, `lowering` and `fusion` turn them into instructions for `relive.kernels`,
and `program` gives them memory. `function` decides when a recording may stand in for the function.
"""

from relive.capture.function import Capture
from relive.capture.modes import training

__all__ = ["Capture", "training"]
