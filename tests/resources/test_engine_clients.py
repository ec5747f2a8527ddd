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
        ("docker --new-switch run --name mine image", "run", "docker --new-switch", "mine"),
        ("docker --new-option value run image", "run", "docker --new-option value", None),
        ("docker --context run run image", "run", "docker --context run", None),
        ("docker run --new-switch --name mine image", "run", "docker", "mine"),
        ("docker run --new-switch image --name theirs -d", "run", "docker", None),
        ("docker run -Zit --name mine image", "run", "docker", "mine"),
        ("docker compose --new-switch up", "compose", "docker", None),
        ("docker exec x run", "exec", "docker", None),
        ("docker compose exec x run", "exec", "docker", None),
        ("podman image build .", "build", "podman", None),
        ("docker buildx build .", "build", "docker", None),
        ("docker buildx --builder mine build .", "build", "docker", None),
        ("docker stack deploy -c x.yml x", "untraced", "docker", None),
        ("podman kube play x.yml", "untraced", "podman", None),
        ("docker compose restart", "untraced", "docker", None),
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
    "options", ["--new-switch", "--new-option value", "-Z", "-eA=1", "-e A=1", "-itv a:b"]
)
def test_the_image_is_found_behind_any_option(options):
    assert "image" in clients.parse(f"docker run {options} image tool".split()).targets


@pytest.mark.parametrize(
    "line",
    [
        "",
        "docker",
        "docker run -itd image",
        "docker exec -d x run",
        "docker run --new-switch -d image",
        "docker logs run",
        "docker compose up -d",
        "docker-compose logs up",
        "echo docker run",
        "docker image pull image",
        "podman compose up",
    ],
)
def test_other_commands(line):
    assert clients.parse(line.split()) is None
