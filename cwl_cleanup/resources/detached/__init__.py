"""Containers and batch jobs that a tool has started and let go of, so that no client shows them."""
