"""A `docker` whose containers are files in the folder `containers`, beside its own folder."""

import hashlib
import json
import sys
import time
from pathlib import Path

HOME = Path(sys.argv[0]).parents[1]
CONTAINERS = HOME / "containers"
WORDS = sys.argv[1:]


def options(name):
    return [word.removeprefix(f"{name}=") for word in WORDS if word.startswith(f"{name}=")]


def existing():
    return {path: json.loads(path.read_text()) for path in CONTAINERS.glob("*.json")}


def named():
    return {p: c for p, c in existing().items() if {c["Id"], c["Name"]} & set(WORDS)}


def run():
    (name,) = options("--name")
    number = hashlib.sha256(name.encode()).hexdigest()
    labels = dict(label.split("=", 1) for label in options("--label"))
    container = {"Id": number, "Name": name, "Created": "2020-01-01T00:00:00Z"}
    container |= {"State": {"Running": True}, "Config": {"Labels": labels}}
    (path := CONTAINERS / f"{name}.json").write_text(json.dumps(container))
    for cidfile in options("--cidfile"):
        Path(cidfile).write_text(number)
        # Docker's own client holds this request in memory, which proves whose container it is.
        container["request"] = f"/containers/{number}/wait"
    (HOME / f"mark.ready.{name}").touch()
    while path.exists():
        time.sleep(0.05)


def list_containers():
    wanted = {tuple(each.split("=", 2)[1:]) for each in options("--filter")}
    for container in existing().values():
        if wanted <= container["Config"]["Labels"].items():
            line = (options("--format") or ["{{.ID}}"])[0].replace("{{.Status}}", "Up 1 second")
            print(line.replace("{{.ID}}", container["Id"]).replace("{{.Names}}", container["Name"]))


if (HOME / "engine-hangs").exists():
    time.sleep(1000)
elif WORDS[0] == "run":
    run()
elif WORDS[0] == "ps":
    list_containers()
elif WORDS[:2] == ["container", "inspect"]:
    print(json.dumps(list(named().values())))
elif WORDS[0] == "inspect":
    print("[{}]")
elif WORDS[0] in ("kill", "rm"):
    for path, container in named().items():
        path.unlink(missing_ok=True)
        print(container["Name"])
elif WORDS[0] != "wait":
    sys.exit(1)
