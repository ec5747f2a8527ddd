"""The plugin on each release of the runners and of Python that it supports."""
