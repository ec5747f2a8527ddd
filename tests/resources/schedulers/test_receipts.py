import pytest

from cwl_cleanup.resources.batch.schedulers import receipts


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
    assert receipts.job_id(str(tmp_path / "receipt")) == number
