"""Training that starts from a user's rule: imitate it first, then improve on it."""
