"""Jobs in a scheduler's queue as resources. A warden ends them, or a keeper, or `reap`."""
