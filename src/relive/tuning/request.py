"""What the user asked to have tuned."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from relive.learners.learner import Algorithm
from relive.runs.algorithms import class_name
from relive.runs.config_file import read_document, read_layer


@dataclass(frozen=True)
class Request:
    """The arguments of `train` that give the default. What they name stays fixed."""

    env: str
    algorithm: Algorithm | None
    """None leaves the choice to `train`."""
    options: Mapping[str, Any]
    """Its keyword arguments, such as `wrappers`, `config` and `steps`."""

    @property
    def wrappers(self) -> list[str]:
        """Each as `module:Name`."""
        return list(self.options.get("wrappers", ()))

    def named(self, kind: type[Algorithm]) -> dict[str, Any]:
        """All that the user gave by name, in the config file too."""
        config = self.options.get("config")
        layer = config and read_layer(config, kind)
        from_file = {**layer.run, **layer.algorithm} if layer else {}
        return {**from_file, **self.options, **self._chosen()}

    def describe(self) -> dict[str, Any]:
        """Plain values that are equal for two requests if one can go on with the other's search."""
        config = self.options.get("config")
        described = {
            "env": self.env,
            "algorithm": self.algorithm.name if self.algorithm else None,
            "algorithm_class": self.algorithm and class_name(type(self.algorithm)),
            **self._chosen(),
            **self.options,
            "config": config and read_document(config),
        }
        plain: dict[str, Any] = json.loads(json.dumps(described, default=str), parse_constant=str)
        return plain

    def _chosen(self) -> dict[str, Any]:
        return self.algorithm.chosen() if self.algorithm else {}
