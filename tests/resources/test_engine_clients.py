import pytest

from cwl_cleanup.resources.containers import clients


@pytest.mark.parametrize(
    ("line", "kind", "engine", "name"),
    [
        ("docker run --rm -it --name mine image", "run", "docker", "mine"),
        (
            "/bin/docker -H tcp://h container run -e A=1 --name=mine image",
            "run",
            "/bin/docker -H tcp://h",
            "mine",
        ),
        ("podman run -v a:b image tool --name theirs -d", "run", "podman", None),
        ("docker run --detach=false image", "run", "docker", None),
        ("docker compose -f x.yml up --build", "compose", "docker", None),
        ("python3 /usr/bin/docker-compose -p x up", "compose", "docker", None),
        ("/plugins/docker-compose compose up", "compose", "docker", None),
    ],
)
def test_attached_clients(line, kind, engine, name):
    client = clients.parse(line.split())
    assert (client.kind, " ".join(client.engine), client.options.get("--name")) == (
        kind,
        engine,
        name,
    )


@pytest.mark.parametrize(
    "line",
    [
        "",
        "docker",
        "docker run -itd image",
        "docker exec x run",
        "docker compose up -d",
        "docker-compose logs up",
        "echo docker run",
    ],
)
def test_other_commands(line):
    assert clients.parse(line.split()) is None
