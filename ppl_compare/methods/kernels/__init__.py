"""Tuned paths. Each says what it applies to, and gives way to the general path otherwise."""
