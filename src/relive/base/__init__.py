"""What every layer shares: errors, nested arrays, saved state, files and plug-ins."""
