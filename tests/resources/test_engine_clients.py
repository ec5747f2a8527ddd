import pytest

from cwl_cleanup.resources import batch_jobs as batch_job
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


@pytest.mark.parametrize(
    ("printed", "number"),
    [
        ("Submitted batch job 4242", "4242"),
        ("sbatch: 3 CPUs it is\nSubmitted batch job 4242 on cluster c2", "4242"),
        ("4242", "4242"),
        ("4242.server", "4242"),
        ("Job <4242> is submitted to queue <q1>.", "4242"),
        ("sbatch: error: 3 is too many", None),
    ],
)
def test_the_id_in_a_receipt(tmp_path, printed, number):
    (tmp_path / "receipt").write_text(f"begun\n{printed}\nfinished\n")
    assert batch_job.id_in_receipt(str(tmp_path / "receipt")) == number
