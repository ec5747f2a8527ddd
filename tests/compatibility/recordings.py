"""What earlier releases wrote, with placeholders for all that belonged to the recording machine."""

import base64
import json
import os
import pickle
import re
import sys
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent / "recorded"
NO_SUCH_PID = 2**22 + 1
"""Above the kernel's greatest pid, so that a placeholder never becomes a stranger's process."""

_PROCESS = re.compile(r"\{\{process (\d+)\}\}")
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s"'=:])/\w""")


def surroundings(trial):
    """The value of each placeholder, worked out without the package's help."""
    machine = Path("/etc/machine-id")
    return {
        "directory": str(trial.directory),
        "python": sys.executable,
        "host": os.uname().nodename,
        "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "namespace": str(os.stat("/proc/self/ns/pid").st_ino),
        "machine": f"{zlib.crc32(machine.read_bytes()):08x}" if machine.exists() else "",
        "user": str(os.getuid()),
    }


def raw(release, name):
    text = (FOLDER / release / f"{name}.json").read_text()
    assert not _ABSOLUTE_PATH.search(text) and "/.." not in text, "a path may leave the trial"
    return json.loads(text)


def load(trial, release, name, alive=None):
    """A recording, moved into the trial. `alive` maps placeholders to the test's own processes."""
    values, alive = surroundings(trial), alive or {}

    def identity(match):
        process = alive.get(match[0])
        return [process.pid, process.started] if process else [NO_SUCH_PID + int(match[1]), 1]

    def fill(value):
        if isinstance(value, dict):
            return {key: fill(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [fill(inner) for inner in value]
        if not isinstance(value, str):
            return value
        if match := _PROCESS.fullmatch(value):
            return identity(match)
        value = _PROCESS.sub(lambda match: "{}/{}".format(*identity(match)), value)
        return re.sub(r"\{\{(\w+)\}\}", lambda match: values[match[1]], value)

    return fill(raw(release, name))


def _put(trial, folder, files):
    for part in ("", "live", "history", folder):
        (path := trial.registry / part).mkdir(0o700, exist_ok=True)
    for name, record in files.items():
        lines = record if name.endswith(".jsonl") else [record]
        (path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def put_entry(trial, entry):
    """Writes a run's files into the trial's registry, and returns their folder."""
    return _put(trial, f"live/{entry['run.json']['id']}", entry)


def put_history(trial, history):
    return _put(trial, "history", history)


def resources(entry, kind):
    held = (record["resource"] for name, record in entry.items() if name.startswith("resource-"))
    return [resource for resource in held if resource["kind"] == kind]


def steps(entry):
    return [r["step"] for name, r in entry.items() if name.startswith("keeper-") and r["step"]]


class _Evaluated:
    def __init__(self, *arguments):
        self.arguments = arguments

    def __reduce__(self):
        return eval, self.arguments


def worker_config(context):
    """What a worker's context holds. Each release had its own name for it."""
    return context.get("ticket") or context["text"]


def context_argument(context):
    """A worker's `--context`. It is stored unpickled, since a pickle cannot hold placeholders."""
    names = {name: json.dumps(value) for name, value in context.items() if name != "source"}
    loader = _Evaluated(context["source"], names)
    return base64.b64encode(pickle.dumps(loader)).decode()


def differences(released, today, where="", values=True):
    """What `today` lacks or has changed. It may add fields; with `values` off, only types count."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = [f"{where}.{key} is missing" for key in released if key not in today]
        for key in released.keys() & today.keys():
            found += differences(released[key], today[key], f"{where}.{key}", values)
        return found
    if isinstance(released, list) and isinstance(today, list):
        if values and len(released) != len(today):
            return [f"{where} has {len(today)} items, not {len(released)}"]
        pairs = zip(released, today, strict=False)
        return [found for pair in pairs for found in differences(*pair, f"{where}[]", values)]
    if values:
        is_same = released == today
    else:
        kinds = {type(released), type(today)}
        is_same = len(kinds) == 1 or kinds == {int, float} or None in (released, today)
    return [] if is_same else [f"{where} is {today!r}, and was {released!r}"]
