"""The runner's working directory, as a keeper can reach it."""

import os


def working_directory() -> str | None:
    """Its path, or None if it was deleted or this user may not enter it by that path.

    A child can still inherit such a directory, as after `sudo -u` in root's home.
    """
    try:
        path = os.getcwd()
        os.stat(os.path.join(path, os.curdir))  # This needs the same permissions as to enter it.
    except OSError:
        return None
    return path
