"""Docker and Podman containers as resources. Whichever process ends the step runs this code."""
