"""Two workflow runs as asyncio tasks. Cancelling a task ends its run, and the loop never waits.

The workflow's last step needs node.
"""

import asyncio
import logging
import tempfile
import threading
from pathlib import Path
from typing import Any

from cwltool.context import RuntimeContext
from cwltool.factory import Factory

from cwl_cleanup import Scope

WORKFLOW = Path(__file__).resolve().with_name("workflow.cwl")

_loading = threading.Lock()  # cwltool's schema cache is not made for threads.


def execute(directory: Path, seconds: int) -> Any:
    directory.mkdir()
    context = RuntimeContext({"outdir": str(directory), "tmp_outdir_prefix": f"{directory}/step-"})
    with _loading:
        workflow = Factory(runtime_context=context).make(str(WORKFLOW))
    return workflow(seconds=seconds)


async def serve(directory: Path, seconds: int) -> None:
    scope = Scope(name=directory.name, grace=5)
    try:
        async with scope:
            outputs = await scope.run(execute, directory, seconds)
    except asyncio.CancelledError:
        print(f"{directory.name}: cancelled; {scope.report}")
        raise
    print(f"{directory.name}: finished; {outputs['summary']}")


async def main() -> None:
    logging.getLogger("cwltool").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as work:
        long = asyncio.create_task(serve(Path(work, "long"), 600))
        while not (long.done() or any(Path(work, "long").glob("step-*/search.log"))):
            await asyncio.sleep(0.05)
        short = asyncio.create_task(serve(Path(work, "short"), 1))
        long.cancel()
        await asyncio.wait([long, short])


if __name__ == "__main__":
    asyncio.run(main())
