"""Spreadsheets as people save them: finding the header, and reading the numbers."""
