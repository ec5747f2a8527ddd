"""What runs in the warden: one process for each run, which forks the keepers and writes the report.

It is a separate process so that the teardown still happens when the runner is stuck or killed.
"""
