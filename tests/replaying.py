"""Comparing a replayed function with the same function under autograd."""

from contextlib import contextmanager

import numpy as np
import torch

from relive.capture import Capture, structure


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def assert_close(found, expected, tolerance=2e-4, floor=1e-6):
    found, expected = (structure.find(part, np.ndarray) for part in (found, expected))
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
        else:
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale + floor)


def assert_replays(function, network, make_arguments, *, gradients=True, **tolerances):
    """Outputs, gradients and buffers agree over several calls, with new inputs and weights.

    Returns the program.
    """
    captures = Capture(), Capture(enabled=False)
    wrap = Capture.gradients if gradients else Capture.inference
    replayed, plain = (wrap(capture, function, network) for capture in captures)
    for call in range(3):
        arguments, buffers = make_arguments(), [buffer.clone() for buffer in network.buffers()]
        outcomes = []
        for each in (replayed, plain):
            torch.manual_seed(call)
            network.zero_grad()
            for buffer, before in zip(network.buffers(), buffers, strict=True):
                buffer.copy_(before)
            result = each(*arguments)
            found = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
            state = [*network.buffers(), *([torch.cat(found)] if found else [])]
            outcomes.append(
                (
                    result,
                    [tensor.numpy().copy() for tensor in state],
                    np.array(torch.rand(1).item()),
                )
            )
        assert not captures[0].refusals
        assert_close(*outcomes, **tolerances)
        with torch.no_grad():
            for parameter in network.parameters():
                parameter += 0.02 * torch.randn_like(parameter)
    (program,) = replayed.programs
    return program
