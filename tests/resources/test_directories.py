import glob
import signal

import pytest
from support import RUN, as_json, ended, kill_all_of_ours, python, reports, tool

from conformance.harness import Trial


def files_under(directory):
    return sorted(path.name for path in directory.rglob("*") if not path.is_dir())


def test_a_finished_run_leaves_only_its_final_output(trial):
    ended(trial.start([*RUN, "cwltool", "--outdir=out", trial.case("scratch")]))
    assert (files_under(trial.directory / "out"), list(trial.tmp.iterdir())) == (["final.txt"], [])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_secrets_are_removed_and_never_stored(trial, ending):
    document = tool(
        trial,
        f"touch checkpoint {trial.mark}.ready.1; sleep 1000",
        arguments=["$(inputs.word)"],
        inputs={"word": "string"},
        requirements={
            "InitialWorkDirRequirement": {
                "listing": [{"entryname": "key", "entry": "$(inputs.word)"}]
            },
            "EnvVarRequirement": {"envDef": {"WORD": "$(inputs.word)"}},
        },
        hints={"cwltool:Secrets": {"secrets": ["word"]}},
        **{"$namespaces": {"cwltool": "http://commonwl.org/cwltool#"}},
    )
    job = trial.write("job.yml", "word: hunter2")
    run = trial.start([*RUN, "cwltool", "--parallel", document, job], {"DOCKER_HOST": "hunter2"})
    run.wait_ready()
    assert "key" in files_under(trial.tmp)
    stored = "".join(path.read_text() for path in trial.registry.rglob("*.json"))
    run.signal(ending)
    assert not run.wait_empty()
    assert files_under(trial.tmp) == ["checkpoint"]
    assert "hunter2" not in stored + str(reports(trial))


def test_a_secret_is_not_written_before_it_is_in_the_registry(trial):
    document = tool(
        trial,
        "true",
        inputs={"word": "string"},
        requirements={
            "InitialWorkDirRequirement": {
                "listing": [{"entryname": "key", "entry": "$(inputs.word)"}]
            }
        },
    )
    source = f"""
        import cwl_cleanup, os, signal
        from cwltool.factory import Factory
        from cwltool.job import JobBase
        from cwltool.secrets import SecretStore
        with cwl_cleanup.Scope() as scope:
            script = "cut -d' ' -f4 /proc/$PPID/stat"
            warden = int(scope.spawn(["sh", "-c", script], stdout=-1).communicate()[0])
            setup = JobBase._setup
            def stop_then_set_up(*args):
                os.kill(warden, signal.SIGSTOP)
                print(warden, flush=True)
                setup(*args)
            JobBase._setup = stop_then_set_up
            factory = Factory()
            store = factory.runtime_context.secret_store = SecretStore()
            factory.make({str(document)!r})(word=store.add("hunter2"))
    """
    run = python(trial, source)
    pid = int(run.wait_until(lambda: run.stdout, "the stop"))
    assert not run.exited(within=1)
    assert files_under(trial.tmp) == []
    run.signal_descendant(next(p for p in run.processes() if p.pid == pid), signal.SIGCONT)
    ended(run)


@pytest.mark.parametrize("glob", ["result", "key", "link"])
def test_a_finished_steps_secret_file_stays_only_if_it_is_an_output(trial, glob):
    document = tool(
        trial,
        "touch result; ln -s key link",
        inputs={"word": "string"},
        outputs={"out": {"type": "File", "outputBinding": {"glob": glob}}},
        requirements={
            "InitialWorkDirRequirement": {
                "listing": [{"entryname": "key", "entry": "$(inputs.word)"}]
            }
        },
        hints={"cwltool:Secrets": {"secrets": ["word"]}},
        **{"$namespaces": {"cwltool": "http://commonwl.org/cwltool#"}},
    )
    job = trial.write("job.yml", "word: hunter2")
    ended(trial.start([*RUN, "cwltool", "--cachedir=cache", document, job]))
    assert bool(list(trial.directory.glob("cache/*/key"))) == (glob != "result")
    assert (trial.directory / glob).read_text() == ("" if glob == "result" else "hunter2")


def test_a_dry_run_names_the_directories_and_leaves_them(trial):
    run = trial.start([*RUN, "cwltool", trial.case("scratch"), "--pause=300"])
    run.wait_line("ready")
    kill_all_of_ours(run)
    before = files_under(trial.tmp)
    patterns = as_json(trial, "reap", "--dry-run")["directories"]
    assert {path for pattern in patterns for path in glob.glob(pattern)} == set(
        glob.glob(f"{trial.tmp}/*")
    )
    assert files_under(trial.tmp) == before


def test_a_job_scripts_directory_goes_even_beside_a_cache(trial):
    document = tool(trial, f"touch {trial.mark}.ready.1; sleep 1000")
    argv = [*RUN, "cwltool", "--cachedir=cache", "--leave-outputs", document]
    run = trial.start(argv, {"CWLTOOL_FORCE_SHELL_POPEN": "1"})
    run.wait_ready()
    assert "job.json" in files_under(trial.directory)
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    assert "job.json" not in files_under(trial.directory)


def test_a_directory_that_its_owner_cannot_list_goes(ordinary_user):
    with Trial(ordinary_user) as trial:
        script = (
            f'mkdir -p "$TMPDIR/a/b"; chmod 300 "$TMPDIR/a" "$TMPDIR"; touch {trial.mark}.ready.1'
        )
        run = trial.start([*RUN, "cwltool", tool(trial, f"{script}; sleep 1000")])
        run.wait_ready()
        run.signal(signal.SIGKILL)
        assert not run.wait_empty()
        assert not list(trial.tmp.iterdir())
