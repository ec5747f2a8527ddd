"""Files and directories as resources. The warden removes them, or `reap` does."""
