"""The state machine, on an injected clock."""

import math

from hypothesis import given
from hypothesis import strategies as st

from cwl_cleanup.core.loop import Loop
from cwl_cleanup.core.states import Grace, Resource, end


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def jump(self, seconds):
        assert seconds < math.inf, "every wait must be bounded"
        self.now += seconds


class Scripted(Resource):
    """Leaves so long after each request (None: never), and may fail at one of them."""

    def __init__(self, loop, there, on_notify, on_kill, fails):
        super().__init__("thing", "thing")
        self.loop, self.fails = loop, fails
        self.delays = {"notify": on_notify, "kill": on_kill}
        self.leaves_at = math.inf if there else 0
        self.sent = []

    def _send(self, what):
        self.sent.append((what, self.loop.clock()))
        if what == self.fails:
            raise OSError(f"{what} broke")
        if self.delays[what] is not None:
            self.leaves_at = min(self.leaves_at, self.loop.clock() + self.delays[what])

    async def notify(self, grace):
        self._send("notify")
        return True

    async def terminate(self, deadline):
        self._send("kill")

    async def wait_gone(self, deadline):
        await self.loop.until(lambda: False, lambda: min(deadline(), self.leaves_at))
        self.finished_at = self.loop.clock()
        return self.loop.clock() >= self.leaves_at


def drive(scripts, seconds, shorten_at=None):
    clock = Clock()
    loop = Loop(clock.jump, clock)
    grace = Grace(clock, seconds)
    things = [Scripted(loop, *script) for script in scripts]

    async def second_signal():
        await loop.pause(shorten_at)
        grace.shorten(0)

    if shorten_at is not None:
        loop.start(second_signal()).coroutine.send(None)
    loop.run(loop.together(end(thing, loop, grace) for thing in things))
    return things, clock.now


delay = st.none() | st.integers(0, 30)
script = st.tuples(st.booleans(), delay, delay, st.sampled_from([None, "notify", "kill"]))


@given(st.lists(script, max_size=6), st.integers(0, 20), st.none() | st.integers(1, 25))
def test_every_resource_ends_in_a_true_state_under_one_deadline(scripts, grace, shorten_at):
    things, took = drive(scripts, grace, shorten_at)
    due = min(grace, math.inf if shorten_at is None else shorten_at)
    assert took <= due + Resource.confirm_within
    for thing in things:
        sent = dict(thing.sent)
        assert len(sent) == len(thing.sent), "nothing is sent twice"
        if thing.state == "gone":
            assert thing.finished_at == thing.leaves_at, "the wait ends when the work does"
        else:
            assert thing.state == "unconfirmed"
            assert thing.detail
        if "kill" in sent and thing.fails != "notify":
            assert sent["kill"] == due
            assert due == 0 or sent["notify"] == 0
        if thing.state == "unconfirmed" and thing.fails != "kill":
            assert thing.leaves_at > sent["kill"] + Resource.confirm_within


def test_each_way_of_leaving_is_named():
    scripts = [
        (False, 0, 0, None),
        (True, 1, 0, None),
        (True, None, 1, None),
        (True, None, None, None),
    ]
    things, took = drive(scripts, 10)
    assert [thing.ended_by for thing in things] == ["itself", "notify", "kill", None]
    assert took == 15


def test_a_failed_notify_is_reported_and_termination_still_happens():
    (thing,), _ = drive([(True, 0, 0, "notify")], 10)
    assert thing.ended_by == "kill"
    assert thing.events[0]["action"] == "notify failed: notify broke"
