"""The runner's looks at its running steps."""

import errno
import time

from cwl_cleanup.client.sampler import Sampler
from cwl_cleanup.client.step import StepHandle
from cwl_cleanup.core.settings import Settings
from cwl_cleanup.core.steps import StepSpec
from cwl_cleanup.system import system


def test_a_look_that_fails_is_not_due_again_at_once(monkeypatch):
    def out_of_descriptors():
        raise OSError(errno.EMFILE, "Too many open files")

    sampler, step = Sampler(print), StepHandle(StepSpec.tool(Settings()).to_record(1, "sh"), False)
    step.started = time.monotonic() - 60
    sampler.add(step)
    assert sampler.seconds_until_due() == 0
    monkeypatch.setattr(system, "processes", out_of_descriptors)
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    sampler.sample()
    assert sampler.seconds_until_due() > 0
