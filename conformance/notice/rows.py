"""The table's rows. Each makes `mark.ready.*` files, and as many `mark.saved.*` once it has saved.

One that uses shared memory lists the patterns of its names in the file `shared-memory`.
"""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_SOURCES = Path(__file__).with_name("programs")
# Over TCP, since shared-memory segments of ranks that stock kills would pile up in /dev/shm.
_MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,tcp "
    "--mca btl_tcp_if_include lo --mca mpi_yield_when_idle 1"
)


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    build: str = ""
    marks: int = 1

    def why_unavailable(self) -> str | None:
        if "{torch}" in self.command and not os.environ.get("TORCH_PYTHON"):
            return "set TORCH_PYTHON to a Python that has PyTorch"
        lines = (_words(line, Path()) for line in (self.command, self.build) if line)
        missing = [words[0] for words in lines if not shutil.which(words[0])]
        return f"{', '.join(missing)} not found" if missing else None

    def prepare(self, directory: Path) -> list[str]:
        """Build it there if need be, and return its command."""
        if self.build:
            subprocess.run(_words(self.build, directory), check=True)
        # Some put sockets in TMPDIR, and the one that Toil gives a tool is too long for that.
        return ["env", f"TMPDIR={directory / 'tmp'}", *_words(self.command, directory)]


def _words(line: str, directory: Path) -> list[str]:
    torch = os.environ.get("TORCH_PYTHON")
    names = {"python": sys.executable, "torch": torch, "src": _SOURCES, "dir": directory}
    return [word.format(**names) for word in shlex.split(line)]


PROGRAMS = {
    program.name: program
    for program in (
        Program("pytorch", "{torch} {src}/loader.py {dir} file_descriptor"),
        Program("pytorch-file-system", "{torch} {src}/loader.py {dir} file_system"),
        Program("multiprocessing", "{python} {src}/pool.py {dir}"),
        Program("keyboard-interrupt", "{python} {src}/interrupt.py {dir}"),
        Program("python-parent", "{python} {src}/parent.py {dir}"),
        Program("python-parent-catches", "{python} {src}/parent.py {dir} catches"),
        Program("jvm", "java -XX:-UsePerfData -XX:TieredStopAtLevel=1 {src}/Hook.java {dir}"),
        Program("r", "Rscript --default-packages=base {src}/interrupt.R {dir}"),
        Program("bash-term-trap", "bash {src}/trap.sh {dir} TERM"),
        Program("bash-exit-trap", "bash {src}/trap.sh {dir} EXIT"),
        Program(
            "gnu-parallel",
            "parallel -j2 -q --termseq TERM,5000,KILL,25 {python} {src}/saver.py {dir} ::: a b",
            marks=2,
        ),
        Program(
            "mpi", _MPIRUN + " -n 2 {dir}/ranks {dir}", "mpicc -o {dir}/ranks {src}/ranks.c", 2
        ),
    )
}
