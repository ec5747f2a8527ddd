"""What the runners make for themselves goes however the run ends."""

import http.server
import json
import signal
import threading
from pathlib import Path

import pytest
from support import RUN, ended, terminated, tool, workflow

TEXT = b"x" * 100_000


@pytest.fixture
def url():
    """A file on a server of our own. Under /slow it never gets beyond the first half."""
    finished = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(2 * len(TEXT)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(TEXT)
            finished.wait() if "slow" in self.path else self.wfile.write(TEXT)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        finished.set()
        server.shutdown()


def with_input(trial, location, script, *flags, **fields):
    job = trial.write("job.json", json.dumps({"f": {"class": "File", "location": location}}))
    document = tool(trial, script, inputs={"f": {"type": "File", "inputBinding": {}}}, **fields)
    return trial.start([*RUN, "cwltool", *flags, document, job], {"no_proxy": "127.0.0.1"})


def downloads(trial):
    return [path for path in trial.tmp.iterdir() if path.is_file() and path.stat().st_size]


@pytest.mark.parametrize(("path", "ending"), [("whole", signal.SIGTERM), ("slow", signal.SIGKILL)])
def test_a_download_goes_after_a_cancel(trial, url, path, ending):
    bystander = trial.tmp / "tmpabcdefgh"
    bystander.touch()
    run = with_input(trial, f"{url}/{path}", f"touch {trial.mark}.ready.1; sleep 1000")
    run.wait_until(lambda: downloads(trial) and (path == "slow" or run.marks()), "the download")
    run.signal(ending)
    assert not run.wait_empty()
    assert list(trial.tmp.iterdir()) == [bystander]


@pytest.mark.parametrize(("flags", "left"), [([], 0), (["--leave-tmpdir"], 1)])
def test_a_download_goes_after_a_success_unless_the_user_keeps_it(trial, url, flags, left):
    ended(with_input(trial, f"{url}/whole", "true", *flags))
    assert len(downloads(trial)) == left


def test_a_download_stays_if_a_result_is_a_link_to_it(trial, url):
    outputs = {"d": {"type": "Directory", "outputBinding": {"glob": "d"}}}
    script = 'mkdir d; ln -s "`readlink -f $0`" d/link'
    ended(with_input(trial, f"{url}/whole", script, outputs=outputs))
    assert (trial.directory / "d/link").read_bytes() == 2 * TEXT


@pytest.mark.parametrize("flags", [[], ["--cachedir=cache"]])
def test_a_step_that_fails_before_it_starts_leaves_nothing(trial, flags):
    needs = {"InlineJavascriptRequirement": {}}
    document = tool(trial, "true", stdout="${ throw 'no'; }", requirements=needs)
    ended(trial.start([*RUN, "cwltool", *flags, document]), 1)
    assert [*trial.tmp.iterdir(), *trial.directory.glob("cache_tmp*")] == []


def test_a_file_that_an_expression_made_for_a_container_goes(testbed):
    from conformance.engines.containers import IMAGE

    made = '$({f: {class: "File", basename: "a", contents: "text"}})'
    maker = {"class": "ExpressionTool", "inputs": [], "outputs": {"f": "File"}, "expression": made}
    with testbed("docker").trial() as trial:
        docker = {"DockerRequirement": {"dockerPull": IMAGE}}
        reader = tool(trial, "true", inputs={"f": "File"}, requirements=docker)
        steps = {
            "make": {"run": maker, "in": [], "out": ["f"]},
            "read": {"run": str(reader), "in": {"f": "make/f"}, "out": []},
        }
        document = workflow(trial, steps, requirements={"InlineJavascriptRequirement": {}})
        ended(trial.start([*RUN, "cwltool", "--disable-pull", document]))
        assert list(trial.tmp.iterdir()) == []


@pytest.mark.parametrize("scratch", ["", "big.bam"])
def test_a_steps_directories_go_by_the_time_that_the_next_one_runs(trial, scratch):
    first = f'echo "$TMPDIR" >{trial.directory}/first; touch "$TMPDIR/{scratch}"'
    # Only an empty directory may last into the next step's first moment.
    second = f'[ -e "$(cat {trial.directory}/first)/big.bam" ] || touch {trial.mark}.ready.1'
    one = tool(trial, first, "one.cwl", outputs={"o": "stdout"})
    two = tool(trial, f"{second}; sleep 1000", "two.cwl", inputs={"i": "File"})
    steps = {
        "one": {"run": str(one), "in": {}, "out": ["o"]},
        "two": {"run": str(two), "in": {"i": "one/o"}, "out": []},
    }
    run = trial.start([*RUN, "cwltool", workflow(trial, steps)])
    run.wait_ready()
    directory = Path((trial.directory / "first").read_text().strip())
    run.wait_until(lambda: not directory.exists(), "its removal")
    terminated(run)
