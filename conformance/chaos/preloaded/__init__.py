"""The programs that a chaos trial forks from a loaded process, and does not start anew."""
