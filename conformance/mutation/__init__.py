"""Rename what we rely on in a runner, one entry of the list at a time."""
