"""The Windows back end, for every process."""
