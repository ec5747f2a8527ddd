"""The Linux back end, for every process."""
