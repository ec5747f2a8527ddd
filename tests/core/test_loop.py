import pytest

from cwl_cleanup.core.loop import Loop


def test_one_tasks_exception_stops_no_other():
    loop, finished, errors = Loop(lambda seconds: None), [], []
    loop.on_error = errors.append

    async def fail(error):
        raise error

    async def finish():
        await loop.pause(0.001)
        finished.append(True)

    loop.start(fail(KeyError()))
    with pytest.raises(ValueError):
        loop.run(loop.together([fail(ValueError()), finish()]))
    assert (finished, [type(error) for error in errors]) == ([True], [KeyError])
