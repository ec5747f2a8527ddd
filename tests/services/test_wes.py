"""The recipes of docs/services.md, with the real servers on a local port."""

import signal
import socket
import sys

import pytest
import requests
from support import DAEMON, as_json, command, tool

pytestmark = pytest.mark.slow

# `toil server` asks a cloud's metadata address where it is, only to log that. A test must not.
TOIL_SERVER = """
import sys, types
aws = sys.modules["toil.lib.aws"] = types.ModuleType("toil.lib.aws")
aws.get_current_aws_region = aws.running_on_ec2 = aws.running_on_ecs = lambda: None
from toil.server.app import parser_with_server_options, start_server
start_server(parser_with_server_options().parse_args())
"""


class Server:
    def __init__(self, trial, argv, env):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/ga4gh/wes/v1/runs"
        self.run = trial.start([*argv, f"--port={port}"], {"CWL_CLEANUP": "1", **env})
        self.http = requests.Session()
        self.http.trust_env = False
        # Toil forks a run with the connection open, so a second request on it is never read.
        self.http.headers["Connection"] = "close"
        trial.defer(self.http.close)
        self.run.wait_until(self._answers, "the server's first answer")
        form = {
            "workflow_url": "tool.cwl",
            "workflow_params": "{}",
            "workflow_type": "CWL",
            "workflow_type_version": "v1.2",
        }
        text = tool(trial, f"cd {trial.directory}; {DAEMON}").read_text()
        answer = self.http.post(self.url, form, files={"workflow_attachment": ("tool.cwl", text)})
        assert answer.ok, answer.text
        self.id = answer.json()["run_id"]
        self.run.wait_ready()

    def _answers(self):
        try:
            return self.http.get(self.url).ok
        except requests.ConnectionError:
            return False

    def final_state(self):
        def ended():
            state = self.http.get(f"{self.url}/{self.id}/status").json()["state"]
            return state not in ("RUNNING", "CANCELING") and state

        return self.run.wait_until(ended, "the run's end")


def test_wes_service_does_not_call_a_cancelled_run_complete(trial):
    argv = ["wes-server", "--backend=wes_service.cwl_runner", "--opt", "runner=cwltool"]
    server = Server(trial, argv, {})
    pid = int((trial.directory / "workflows" / server.id / "pid").read_text())
    (runner,) = [process for process in server.run.processes() if process.pid == pid]
    server.run.signal_descendant(runner, signal.SIGTERM)
    assert server.final_state() == "EXECUTOR_ERROR"
    assert not server.run.processes("sleep")


@pytest.mark.parametrize(("by", "state"), [("server", "CANCELED"), ("us", "EXECUTOR_ERROR")])
def test_toils_server(trial, toil, by, state):
    small = ["--opt=--defaultMemory=10M", "--opt=--defaultDisk=1M"]
    argv = [sys.executable, "-c", TOIL_SERVER, "--bypass_celery", "--workers=1", *small]
    server = Server(trial, argv, {})
    if by == "server":
        assert server.http.post(f"{server.url}/{server.id}/cancel").ok
    else:
        command(trial, "cancel", server.id)
    assert server.final_state() == state
    assert not server.run.processes("sleep")
    report = as_json(trial, "report", server.id)
    assert [step["state"] for step in report["steps"]] == ["cancelled"]
