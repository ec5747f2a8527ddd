import signal

import pytest
from support import RUN, command, ended, hint, kill_all_of_ours, reports, terminated, tool, workflow


def with_teardown(trial, script, teardown='pwd >>"$0"', **fields):
    argv = ["sh", "-c", teardown, f"{trial.directory}/$(inputs.log)"]
    inputs = {"log": {"type": "string", "default": "torn down"}}
    return tool(
        trial,
        f"pwd >{trial.directory}/cwd; {script}",
        inputs=inputs,
        **hint(teardown=argv, **fields),
    )


@pytest.mark.parametrize(
    "ending", ["success", "failure", "TERM", "KILL", "keeper", "warden", "reap"]
)
def test_the_teardown_command_runs_once_in_the_steps_directory(trial, ending):
    script = {"success": "true", "failure": "false"}.get(
        ending, f"touch {trial.mark}.ready.1; exec sleep 1000"
    )
    run = trial.start([*RUN, "cwltool", with_teardown(trial, script)])
    if ending in ("TERM", "KILL"):
        run.wait_ready()
        run.signal(signal.Signals[f"SIG{ending}"])
    elif ending in ("keeper", "warden"):
        run.wait_ready()
        run.signal_descendant(run.processes(f"cwl-{ending}")[0], signal.SIGKILL)
    elif ending == "reap":
        run.wait_until(
            lambda: list(trial.registry.glob("live/*/seen.json")) and run.marks(), "the tool"
        )
        kill_all_of_ours(run)
    run.wait()
    command(trial, "reap")
    assert not run.wait_empty()
    assert (trial.directory / "torn down").read_text() == (trial.directory / "cwd").read_text()


def test_a_teardown_command_whose_keeper_is_killed_is_unconfirmed_and_not_repeated(trial):
    teardown = f'echo >>"$0"; touch {trial.mark}.ready.1; exec sleep 1000'
    run = trial.start([*RUN, "cwltool", with_teardown(trial, "true", teardown)])
    run.wait_ready()
    (sleeper,) = run.wait_until(lambda: run.processes("sleep"), "the command")
    (keeper,) = (process for process in run.processes() if process.pid == sleeper.parent)
    run.signal_descendant(keeper, signal.SIGKILL)
    assert "UNCONFIRMED: teardown sh" in ended(run, 1).stderr
    assert (trial.directory / "torn down").read_text() == "\n"


def test_reap_ends_and_names_a_teardown_command_that_outlived_all_of_ours(trial):
    teardown = f"(setsid sleep 1000 &); touch {trial.mark}.ready.1; exec sleep 1000"
    run = trial.start([*RUN, "cwltool", with_teardown(trial, "true", teardown)])
    run.wait_ready()
    kill_all_of_ours(run)
    bystander = trial.start(["sleep", "1000"])
    assert "UNCONFIRMED: teardown sh" in command(trial, "reap", status=3).stdout
    assert not run.wait_empty()
    assert not bystander.exited()


def test_reap_names_a_teardown_command_that_failed_before_all_of_ours_were_killed(trial):
    failing = str(with_teardown(trial, "true", "false"))
    waiting = str(tool(trial, f"touch {trial.mark}.ready.1; exec sleep 1000", "waiting.cwl"))
    steps = {n: {"run": run, "in": [], "out": []} for n, run in (("a", failing), ("b", waiting))}
    run = trial.start([*RUN, "cwltool", "--parallel", "--parallel-max=2", workflow(trial, steps)])
    run.wait_until(lambda: run.marks() and "UNCONFIRMED" in run.stderr, "the failure")
    kill_all_of_ours(run)
    assert "UNCONFIRMED: teardown sh" in command(trial, "reap", status=3).stdout
    assert not run.wait_empty()


@pytest.mark.parametrize(
    ("teardown", "detail"),
    [
        ("echo why >&2; exit 5", "exit status 5"),
        ("setsid sleep 1000 & wait", "killed at its time limit of 1 s"),
    ],
)
def test_a_failed_teardown_is_unconfirmed(trial, teardown, detail):
    document = with_teardown(trial, "true", teardown, teardown_timeout="1s")
    assert (
        "UNCONFIRMED: teardown sh of step tool.cwl"
        in ended(trial.start([*RUN, "cwltool", document])).stderr
    )
    assert [outcome["detail"] for outcome in reports(trial)[0]["unconfirmed"]] == [detail]
    command(trial, "report", status=3)


def test_a_tools_fields_win_over_its_workflows(trial):
    script = (
        f"trap 'touch {trial.mark}.usr1' USR1; "
        f"touch {trial.mark}.ready.1; while :; do sleep 0.05; done"
    )
    step = {"run": str(tool(trial, script, **hint(grace=1))), "in": [], "out": []}
    document = workflow(trial, {"a": step}, **hint(grace="1h", signal="usr1"))
    run = trial.start([*RUN, "--grace=2h", "cwltool", document])
    run.wait_ready()
    assert "Unknown hint" not in terminated(run).stderr
    assert (trial.directory / "mark.usr1").exists()


def test_a_document_with_the_hint_runs_on_stock(trial):
    assert "URI prefix" not in ended(trial.start(["cwltool", with_teardown(trial, "true")])).stderr
    assert not (trial.directory / "torn down").exists()


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("grase: 5", "no field 'grase'; did you mean 'grace'?"),
        ("grace: soon", "grace cannot be 'soon': it takes a time"),
        ("teardown: docker compose down", "it takes a list of strings"),
    ],
)
def test_a_bad_field_is_an_error_with_its_file_and_line(trial, field, said):
    lines = [
        "cwlVersion: v1.2",
        "class: CommandLineTool",
        '$namespaces: {cleanup: "https://cwl-cleanup.invalid/hints#"}',
    ]
    lines += [
        "inputs: []",
        "outputs: []",
        "baseCommand: 'true'",
        "hints:",
        "  cleanup:Cleanup:",
        "    linger: 1",
    ]
    document = trial.write("bad.cwl", "\n".join([*lines, f"    {field}"]))
    stderr = " ".join(ended(trial.start([*RUN, "cwltool", document]), 1).stderr.split())
    assert "bad.cwl:10:5" in stderr
    assert said in stderr


def test_the_shipped_schema_is_valid_salad():
    from importlib.resources import files

    from schema_salad.schema import load_schema

    _, names, _, _ = load_schema((files("cwl_cleanup.runners.cwltool") / "hint.yml").as_uri())
    assert any(name.endswith("Cleanup") for name in names.names)


@pytest.mark.parametrize("script", ["0", "1"])
def test_teardown_arguments_and_environment(trial, script):
    inputs = {
        "file": {"type": "File", "default": {"class": "File", "basename": "f", "contents": "text"}},
        "flag": {"type": "boolean", "default": True},
    }
    teardown = [
        "sh",
        "-c",
        f'echo "$MINE" `cat "$0"` "$1" >{trial.mark}',
        "$(inputs.file)",
        "$(inputs.flag)",
    ]
    mine = {"EnvVarRequirement": {"envDef": {"MINE": "set"}}}
    document = tool(trial, "true", inputs=inputs, requirements=mine, **hint(teardown=teardown))
    ended(trial.start([*RUN, "cwltool", document], {"CWLTOOL_FORCE_SHELL_POPEN": script}))
    assert trial.mark.read_text() == "set text true\n"


@pytest.mark.parametrize(
    ("word", "said"),
    [("$(inputs.nope.x)", "cannot be evaluated"), ("$(inputs.pw)", "holds a secret")],
)
def test_a_bad_teardown_argument_fails_the_step_before_it_starts(trial, word, said):
    fields = hint(teardown=["echo", word])
    fields["$namespaces"]["cwltool"] = "http://commonwl.org/cwltool#"
    fields["hints"]["cwltool:Secrets"] = {"secrets": ["pw"]}
    document = tool(trial, f"touch {trial.mark}", inputs={"pw": "string"}, **fields)
    stderr = ended(trial.start([*RUN, "cwltool", document, "--pw=hush"]), 1).stderr
    assert f"the Cleanup hint of step tool.cwl: teardown argument {word!r} {said}" in " ".join(
        stderr.split()
    )
    assert not trial.mark.exists()


@pytest.mark.parametrize(
    ("flags", "spared"), [([], ["mine", "ssh-agent"]), (["--spare=none"], ["mine"])]
)
def test_a_hints_spare_adds_only_its_own_names(trial, flags, spared):
    daemons = (
        "for name in mine ssh-agent other; do cp /bin/sleep $name; ./$name 1000 & "
        "until grep -q $name /proc/$!/comm; do :; done; done"
    )
    document = tool(trial, daemons, **hint(spare=["mine"], linger=0))
    outcome = trial.start([*RUN, *flags, "cwltool", document]).wait()
    assert (outcome.status, sorted(process.name for process in outcome.left)) == (0, spared)
