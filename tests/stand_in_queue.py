"""Each scheduler's two commands, over a directory that has a file for each job.

A real scheduler cannot be made to fail on demand, and Torque and LSF cannot be run here at all.
"""

import time

from cwl_cleanup.resources.batch import records as batch_records
from cwl_cleanup.resources.batch.schedulers import labels

# The cancel command, the listing command, and one job of the listing.
LISTINGS = {
    "slurm": ("scancel", "squeue", "{id}\x1f{state}\x1f{epoch}\x1f{name}\x1f{label}"),
    "grid_engine": (
        "qdel",
        "qstat",
        "====\njob_number:    {id}\nsubmission_time:   {ctime}\njob_name:   {name}\n"
        "context:    theirs=1,cwl_cleanup={label}",
    ),
    "torque": (
        "qdel",
        "qstat",
        "Job Id: {id}\n    Job_Name = {name}\n    job_state = R\n    ctime = {ctime}",
    ),
    "lsf": ("bkill", "bjobs", "{id}^RUN^{minute}^{name}^{label}"),
    "htcondor": ("condor_rm", "condor_q", "{id}\t2\t{epoch}\t{number}\t{label}"),
}


class Queue:
    def __init__(self, trial, scheduler):
        self.scheduler, self.jobs, self.calls = scheduler, trial.mkdir("queue"), trial.mark
        self.cancel, self.listing, self._format = LISTINGS[scheduler]
        self.has_labels = "{label}" in self._format
        self._bin = trial.mkdir("bin")
        trial.env["PATH"] = f"{self._bin}:{trial.env['PATH']}"
        self.write(self.cancel, f'echo "$@" >>{self.calls}; rm -f -- "$@"')
        self.write(self.listing, "cat * 2>/dev/null; true")
        self.write("scontrol", "exit 1")

    def write(self, command, script):
        (self._bin / command).write_text(f"#!/bin/sh\ncd {self.jobs}\n{script}\n")
        (self._bin / command).chmod(0o755)

    def put(self, job, name="toil_job_7", label="", age=0, state="RUNNING"):
        """A job in the queue, of which there is no record."""
        at = time.time() - age
        times = {"epoch": int(at), "ctime": time.ctime(at)}
        times["minute"] = time.strftime("%b %e %H:%M", time.localtime(at))
        number = name.removeprefix("toil_job_")
        fields = {"id": job, "name": name, "number": number, "label": label, "state": state}
        (self.jobs / job).write_text(self._format.format(**fields, **times) + "\n")

    def submit(self, job, age=0, **fields):
        """A job in the queue, and the record that a leader would have of it."""
        label = labels.new("ours", 7, job) if self.has_labels else None
        self.put(job, label=label, age=age, **fields)
        known = {"label": label, "name": "toil_job_7", "submitted": time.time() - age}
        return {**batch_records.new_record(self.scheduler, job), **known}

    def holds(self, job):
        return (self.jobs / job).exists()
