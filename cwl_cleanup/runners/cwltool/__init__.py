"""The patches to cwltool. They run in cwltool's process, and in Toil's workers, which use it."""
