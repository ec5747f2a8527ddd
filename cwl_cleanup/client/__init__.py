"""What runs in the runner's own process: its run, its signals, and its connection to the warden.

Nothing here ends a process. It asks the warden, which outlives the runner.
"""
