"""A helper process of the warden or `reap`, which lists or removes jobs by HTCondor's bindings.

Its arguments are `list` or `remove`, and then the collector and the schedd if Toil was given those.
The attributes to list, or the ids to remove, come on stdin as JSON.
"""

from __future__ import annotations

import importlib
import json
import sys


def main(action: str, pool: str | None = None, name: str | None = None) -> None:
    """Exits with an error unless the schedd has answered."""
    htcondor, words = importlib.import_module("htcondor"), json.load(sys.stdin)
    if pool:
        located = htcondor.Collector(pool).locate(htcondor.DaemonTypes.Schedd, name)
        schedd = htcondor.Schedd(located)
    else:
        schedd = htcondor.Schedd()
    if action == "remove":
        # A constraint, since a list of ids is refused as a whole if one of them has gone.
        schedd.act(htcondor.JobAction.Remove, f"member(ClusterId, {{{', '.join(words)}}})")
    else:
        for job in schedd.query(constraint="IsToilJob =?= true", projection=words):
            print("\t".join(str(job.get(attribute, "")) for attribute in words))


if __name__ == "__main__":
    main(*sys.argv[1:])
