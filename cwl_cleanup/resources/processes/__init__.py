"""A step's processes as a resource. Whichever process ends the step runs this code."""
