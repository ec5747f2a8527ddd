"""In the runner: our JavaScript engine, installed through `set_js_engine`.

It replaces only how a script gets to node. Building scripts and wording errors stay cwl-utils' own.
"""

from __future__ import annotations

import math
import os
import subprocess
import threading
from types import ModuleType
from typing import Any, cast

from cwl_utils.errors import JavascriptException
from cwl_utils.loghandler import _logger
from cwl_utils.sandboxjs import NodeJSEngine, default_timeout

from ...client import context as run_context
from ...client.popen import StepPopen
from ...client.run import Run
from ...core.steps import StepSpec
from .. import spawning
from .evaluator import SCRIPT, Evaluator, NodeDied
from .pool import EvaluatorPool, discard

_STARTS_WITHIN = 120.0
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def patch(sandboxjs: ModuleType) -> None:
    """Install our engine, unless the user has installed one of their own."""
    spawning.patch(sandboxjs, _spawn)
    if type(sandboxjs.get_js_engine()) is NodeJSEngine:  # not the user's own
        sandboxjs.set_js_engine(NodeEngine())


def _spawn(run: Run, argv: list[str], options: spawning.Options) -> subprocess.Popen[Any]:
    if options.get("stdin") != subprocess.PIPE:
        return spawning.spawn_helper(run, argv, options)
    spec = StepSpec.internal(run.settings, "evaluator", "node")
    if argv[0] in ("docker", "podman"):
        argv, container = spawning.claim_container(run, "node", argv, os.environ)
        spec = spec._replace(container=container)
    return run.spawn(spec, argv, **options)


class NodeEngine(NodeJSEngine):
    """Outside a run it is the stock engine. Any thread may use it."""

    localdata = threading.local()  # or it would share, and then close, the stock engine's nodes

    def exec_js_process(
        self,
        js_text: str,
        timeout: float | None = default_timeout,
        js_console: bool = False,
        context: str | None = None,
        force_docker_pull: bool = False,
        container_engine: str = "docker",
    ) -> tuple[int, str, str]:
        run = run_context.current()
        if run is None or (js_console and context is not None):
            return super().exec_js_process(
                js_text,
                cast(float, timeout),
                js_console,
                context,
                force_docker_pull,
                container_engine,
            )
        if js_console:
            _logger.warning("The JavaScript console is on for expressions; not for production use")
        limit = math.inf if timeout is None else timeout
        try:
            with EvaluatorPool.of(run).lease(
                lambda: _start(run, force_docker_pull, container_engine)
            ) as node:
                return 0, *node.evaluate(js_text, limit, js_console, context)
        except TimeoutError:
            problem = (
                f"Long-running script killed after {timeout} seconds: it exceeded the time limit "
                "for an expression, which --eval-timeout sets"
            )
        except NodeDied as death:
            problem = f"node died while it evaluated an expression: {death}"
        run.check()
        raise JavascriptException(f"{problem}\nThe script ended with: {js_text[-300:]}")


def _start(run: Run, force_pull: bool, container_engine: str) -> Evaluator:
    # Loading these certificates is two thirds of node's start, and it makes no connection.
    env = {name: value for name, value in os.environ.items() if name != "NODE_EXTRA_CA_CERTS"}
    for command in ("nodejs", "node"):
        try:
            return _ready(_spawn(run, [command, "--eval", SCRIPT], {**_PIPES, "env": env}))
        except (FileNotFoundError, PermissionError, NodeDied):
            continue
    # A new stock engine each time: one that has already found Apptainer's local image forgets its
    # path, and asks a registry for the image instead.
    stock = NodeJSEngine()
    try:
        process = stock.new_js_proc(SCRIPT, force_pull, container_engine)
    finally:
        stock.processes_to_kill.clear()
    try:
        return _ready(process)
    except NodeDied as death:
        raise JavascriptException(f"node did not start in {container_engine}: {death}") from None


def _ready(process: subprocess.Popen[Any]) -> Evaluator:
    evaluator = Evaluator(cast(StepPopen, process))
    try:
        evaluator.wait_ready(_STARTS_WITHIN)
    except BaseException as error:
        discard(evaluator)
        if isinstance(error, TimeoutError):
            raise NodeDied(f"no sign of life in {_STARTS_WITHIN:g} s") from None
        raise
    return evaluator
