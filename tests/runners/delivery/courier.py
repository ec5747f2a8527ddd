"""Calls a runner's own function for delivery, once for each line of JSON on stdin.

Usage: courier.py cwltool|toil stock|ours. It answers with the output object, or with the error.
"""

import contextlib
import json
import os
import sys
from pathlib import Path


def thing(path, locate=Path.as_uri, is_listed=False):
    if not path.is_dir():
        return {"class": "File", "basename": path.name, "location": locate(path)}
    directory = {"class": "Directory", "basename": path.name, "location": path.as_uri()}
    if is_listed:
        listing = [thing(inner, locate, True) for inner in sorted(path.iterdir()) if inner.exists()]
        directory |= {"location": f"_:{path}", "listing": listing}
    return directory


def cwltool(stack):
    from cwltool import executors
    from cwltool.stdfsaccess import StdFsAccess

    def deliver(paths, step, outdir, way):
        outputs = {path.name: thing(path, is_listed=way == "literal") for path in paths}
        action = "copy" if way == "copy" else "move"
        return executors.relocateOutputs(outputs, outdir, {step}, action, StdFsAccess(""), False)

    return deliver


def toil(stack):
    from toil.common import Toil
    from toil.cwl import cwltoil
    from toil.job import Job

    options = Job.Runner.getDefaultOptions(os.path.abspath(f"store-{os.getpid()}"))
    options.logLevel = "CRITICAL"
    leader = stack.enter_context(Toil(options))

    def store(path):
        return "toilfile:" + leader.import_file(path.as_uri(), symlink=False).pack()

    def deliver(paths, step, outdir, way):
        leader._jobStore.moveExports = way == "move"  # noqa: SLF001
        locate = Path.as_uri if way == "bypass" else store
        outputs = {path.name: thing(path, locate, is_listed=True) for path in paths}
        cwltoil.toilStageFiles(leader, outputs, outdir)
        return outputs

    return deliver


def main(runner, side):
    with contextlib.ExitStack() as stack:
        deliver = {"cwltool": cwltool, "toil": toil}[runner](stack)
        if side == "ours":
            import cwl_cleanup

            stack.enter_context(cwl_cleanup.Scope())
        for line in sys.stdin:
            step, outdir, way = json.loads(line)
            paths = [path for path in sorted(Path(step).iterdir()) if path.exists()]
            try:
                answer = {"outputs": deliver(paths, step, outdir, way)}
            except Exception as error:
                text, name = str(error), str(getattr(error, "filename", None) or "/")
                # Of a source that cannot be removed, stock gives the name, and we give the path.
                if not os.path.isabs(name) or name.startswith(step):
                    text = error.strerror
                answer = {"error": [type(error).__name__, text]}
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
