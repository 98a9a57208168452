"""The processes that train one set of weights together."""

from relive.base.nested import Array


class Peers:
    """A process that trains alone. Data parallelism overrides all of this."""

    rank = 0
    count = 1

    def sum(self, array: Array) -> Array:
        """The sum of every peer's array, which may be overwritten. All must call it together."""
        return array
