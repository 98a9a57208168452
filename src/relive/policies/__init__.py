"""Observations in, action distributions or values out."""
