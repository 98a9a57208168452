"""Logged episodes as a source of experience: from spreadsheets, and from Minari's datasets."""
