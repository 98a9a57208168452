"""Stacks of frames, with each frame kept once and losslessly compressed."""
