"""Environments in, transitions out."""
