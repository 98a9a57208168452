"""How torch's operations are worked out with the kernels. One without a rule is left to torch.

A rule has the name and the arguments of its operation, with a `Value` for each tensor, and returns
a value for each result; types and memory layouts are seen to afterwards. It also serves the
operation's in-place form. To decline a call, it raises `NoKernelError`.
"""

from relive.capture.rules import convolution, indexing, movement, pointwise, products, reductions
from relive.capture.rules.table import RULES

__all__ = ["RULES", "convolution", "indexing", "movement", "pointwise", "products", "reductions"]
