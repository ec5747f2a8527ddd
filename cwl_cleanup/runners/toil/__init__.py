"""The patches to Toil, in its leader and its workers. They talk through files in the job store."""
