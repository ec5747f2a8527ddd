"""In the runner: a node evaluator that blocks instead of spinning, in a pool for each run."""
