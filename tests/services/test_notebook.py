"""`enable()` in a real Jupyter kernel."""

from support import DAEMON, ended, python, reports, tool

FRONT_END = """
    import glob, os, time
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc")
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)

    def reply(cell):
        while (message := client.get_shell_msg())["parent_header"]["msg_id"] != cell:
            pass
        return message["content"]["status"]

    def until(pattern):
        while not glob.glob(pattern):
            time.sleep(0.05)

    setup = "import cwl_cleanup, cwltool.factory; cwl_cleanup.enable()"
    setup += "; make = cwltool.factory.Factory().make"
    print(reply(client.execute(setup)))
    cell = client.execute("make('tool.cwl')()", stop_on_error=False)
    until("mark.ready.*")
    manager.interrupt_kernel()
    print(reply(cell), "answered", flush=True)
    until("looked")
    print(reply(client.execute("make('quick.cwl')()")))
    client.stop_channels()
    manager.shutdown_kernel()
"""


def test_an_interrupt_ends_the_cells_tools_and_the_kernel_lives(trial):
    tool(trial, f"cd {trial.directory}; {DAEMON}")
    tool(trial, "true", "quick.cwl")
    # A kernel that sees pytest's variable gives its streams no descriptor, which cwltool needs.
    env = {"HOME": str(trial.mkdir("home")), "PYTEST_CURRENT_TEST": None}
    run = python(trial, FRONT_END, env=env)
    run.wait_until(lambda: "answered" in run.stdout, "the interrupted cell's reply")
    assert not run.processes("sleep")
    trial.write("looked", "")
    run.wait()
    assert not run.wait_empty()
    assert ended(run).stdout.replace("{}", "").split() == ["ok", "error", "answered", "ok"]
    states = [[step["state"] for step in report["steps"]] for report in reports(trial)]
    assert states == [["cancelled"], ["succeeded"]]
