"""A trained agent as a C source file and its header, generated from the ONNX graph.

emx-onnx-cgen writes the network. Around it goes the one public function, which has no batch axis
and draws the noise of a graph that samples.
"""

import math
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relive.base.errors import UsageError, import_extra
from relive.base.files import SIGNATURE, PathLike, require_replaceable, write_output
from relive.interop import c_check
from relive.interop.onnx import Exported, Signature, quiet

_LARGEST_WEIGHTS = 100_000_000
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
_NETWORK = "relive_network"
_DRAWS = {
    "RandomUniformLike": "{low!r} + ({high!r} - {low!r}) * relive_uniform()",
    "RandomNormalLike": "{mean!r} + {scale!r} * relive_normal()",
}
_DRAW_DEFAULTS = {"low": 0.0, "high": 1.0, "mean": 0.0, "scale": 1.0}
_GENERATOR = """
static uint64_t relive_state;

void {name}_seed(uint64_t seed) {{ relive_state = seed; }}

/* SplitMix64, cut to the bits of a float so that it never rounds to 1. */
static inline double relive_uniform(void) {{
    uint64_t x = relive_state += 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return (double)((x ^ (x >> 31)) >> 40) / 16777216.0;
}}

/* Box and Muller's transform. */
static inline double relive_normal(void) {{
    const double radius = sqrt(-2.0 * log(1.0 - relive_uniform()));
    return radius * cos(6.283185307179586 * relive_uniform());
}}
"""
_HEADER = """/* {signature}, from the weights at step {step:,}. */
#ifndef RELIVE_{name}_H
#define RELIVE_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


class Port(NamedTuple):
    """An array that the network reads or writes, for one observation."""

    name: str
    dtype: str
    shape: Sequence[int]

    @property
    def c_type(self) -> str:
        """Of one element."""
        return _C_TYPES.get(self.dtype, f"{self.dtype}_t")

    @property
    def declaration(self) -> str:
        """A single number is an array of one."""
        return f"{self.c_type} {self.name}" + "".join(f"[{size}]" for size in self.shape or [1])


def require_writable(out: PathLike, *, overwrite: bool) -> None:
    """Refuse files that `write_c` could not write, before any work is done."""
    for path in Path(out), Path(out).with_suffix(".h"):
        require_replaceable(path, overwrite=overwrite)
    for module in ("onnx", "onnxscript", "onnxruntime", "emx_onnx_cgen"):
        import_extra(module, "c")


def write_c(exported: Exported, out: PathLike) -> Signature:
    """Write `out` and its header, after checking them against the agent if there is a compiler."""
    name = _identifier(Path(out).stem)
    name = name if name[0].isalpha() else f"agent_{name}"
    inputs, outputs = _ports(exported.signature)
    model = _for_one_observation(exported.model)
    noise = _noise_as_inputs(model)
    network = _generated(model)

    parameters = [f"const {port.declaration}" for port in inputs]
    parameters += [port.declaration for port in outputs]
    prototype = f"void {name}_act({', '.join(parameters)})"
    declarations = _declarations(name, prototype, _stack_bytes(network), samples=bool(noise))
    header = _HEADER.format(
        signature=SIGNATURE, step=int(exported.step), name=name, declarations=declarations
    )
    # It repeats the header, and so compiles alone, under any file name.
    source = header + network + (_GENERATOR.format(name=name) if noise else "")
    source += f"\n{prototype} {{\n{_body(inputs, noise, outputs)}}}\n"
    checked = c_check.check(source, header, name, inputs, outputs, exported, samples=bool(noise))

    for path, text in (Path(out).with_suffix(".h"), header), (Path(out), source):
        write_output(path, text.encode())
    found: Signature = {
        side: {key: port | {"shape": port["shape"][1:] or [1]} for key, port in ports.items()}
        for side, ports in exported.signature.items()
    }
    files = {"header": str(Path(out).with_suffix(".h")), "checked": checked}
    return found | {"c": {"function": f"{name}_act", "prototype": prototype, **files}}


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _ports(signature: Signature) -> tuple[list[Port], list[Port]]:
    """Keys that differ may give the same identifier."""
    taken: set[str] = set()

    def port(key: str, described: Mapping[str, Any]) -> Port:
        name = _identifier(key)
        while name in taken:
            name += "_"
        taken.add(name)
        if described["dtype"] == "float16":
            raise UsageError(f"C has no float16, which {key} is. Make its space float32.")
        return Port(name, described["dtype"], described["shape"][1:])

    inputs, outputs = ([port(*one) for one in ports.items()] for ports in signature.values())
    return inputs, outputs


def _for_one_observation(batched: Any) -> Any:
    """With fixed shapes, and none of the user's text, which the generator puts in comments."""
    if sum(len(tensor.raw_data) for tensor in batched.graph.initializer) > _LARGEST_WEIGHTS:
        raise UsageError("The agent's weights are over 100 MB, the limit for C source. Use .onnx.")
    model = deepcopy(batched)
    graph, names = model.graph, {"": ""}
    del model.metadata_props[:], graph.value_info[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1

    def plain(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}_{_identifier(name)[-40:]}")

    for value in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        value.name = plain(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(plain, node.input)], [*map(plain, node.output)]
    with quiet():
        model = import_extra("onnxscript.optimizer", "c").optimize(model)
    return import_extra("onnx.shape_inference", "c").infer_shapes(model, data_prop=True)


def _noise_as_inputs(model: Any) -> dict[Port, str]:
    """Turn each random node into an input. Returns those, with the C that draws one element.

    The generator's own random nodes draw the same numbers at every call.
    """
    helper, graph, noise = import_extra("onnx.helper", "c"), model.graph, dict[Port, str]()
    known = {value.name: value for value in graph.value_info}
    for node in [node for node in graph.node if node.op_type.startswith("Random")]:
        value = known.get(node.output[0])
        shape = tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim) if value else (0,)
        if value is None or node.op_type not in _DRAWS or not all(shape):
            raise UsageError(f"C source cannot hold this network's {node.op_type}. Use .onnx.")
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
        given = {attribute.name: attribute.f for attribute in node.attribute}
        port = Port(f"noise{len(noise)}", dtype, (math.prod(shape),))
        noise[port] = _DRAWS[node.op_type].format_map(_DRAW_DEFAULTS | given)
        graph.input.append(value)
        graph.value_info.remove(value)
        graph.node.remove(node)
    return noise


def _generated(model: Any) -> str:
    """The network, with all of its names private, so that several agents link into one program."""
    compiler = import_extra("emx_onnx_cgen.compiler", "c")
    # Thresholds of 0 keep all temporaries off the heap, and all weights in the file.
    options = compiler.CompilerOptions(
        model_name=_NETWORK, large_temp_threshold_bytes=0, large_weight_threshold=0
    )
    try:
        text: str = compiler.Compiler(options).compile(model)
    except Exception as error:  # It has many kinds, for the operators of a user's encoder.
        raise UsageError(f"C source cannot hold this network: {error}. Use .onnx.") from error
    text = re.sub(rf"(?ms)^extern const [^\n]*\n|^_Bool {_NETWORK}_load\(.*?^}}\n", "", text)
    return re.sub(rf"(?m)^(?=const |void {_NETWORK}\()", "static ", text)


def _stack_bytes(network: str) -> int:
    """Of the temporaries, if the compiler lets none share a place."""
    sizes = {c_type: np.dtype(dtype).itemsize for dtype, c_type in _C_TYPES.items()}
    total = 0
    for c_type, axes in re.findall(r"(?m)^    (\w+) tmp\w+((?:\[\d+\])+);", network):
        size = sizes.get(c_type) or np.dtype(c_type.removesuffix("_t")).itemsize
        total += size * math.prod(map(int, re.findall(r"\d+", axes)))
    return total


def _declarations(name: str, prototype: str, stack_bytes: int, *, samples: bool) -> str:
    notes = [f"Acts on one observation. Its arrays take up to {stack_bytes:,} bytes of stack."]
    if " memory[" in prototype:
        notes += ["memory is zeros at an episode's first step, and then the last next_memory."]
        notes += ["The two may be one array."]
    if samples:
        notes += ["It samples from one generator, so call it from one thread at a time."]
    text = "/* " + "\n   ".join(notes) + f" */\n{prototype};\n"
    if samples:
        text += "\n/* Without a seed, each start of the program draws the same numbers. */\n"
        text += f"void {name}_seed(uint64_t seed);\n"
    return text


def _body(inputs: Sequence[Port], noise: Mapping[Port, str], outputs: Sequence[Port]) -> str:
    lines, arguments = [], []
    for port in inputs:
        if port.name == "memory":  # The network's arrays may not overlap.
            port = port._replace(name="before")
            lines += [f"{port.declaration};", _filled(port, "memory[i]")]
        arguments.append(f"(const void *){port.name}")
    for port, draw in noise.items():
        lines += [f"{port.declaration};", _filled(port, f"({port.c_type})({draw})")]
        arguments.append(f"(const void *){port.name}")
    arguments += [f"(void *){port.name}" for port in outputs]
    lines.append(f"{_NETWORK}({', '.join(arguments)});")
    return "".join(f"    {line}\n" for line in lines)


def _filled(port: Port, value: str) -> str:
    return f"for (long i = 0; i < {port.shape[0]}; ++i) {port.name}[i] = {value};"
