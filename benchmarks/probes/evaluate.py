"""evaluate.py stock|plugin MEASURE NUMBER...: print one figure for a warm JavaScript engine."""

import contextlib
import sys
import time
from typing import Any

from cwl_utils.expression import do_eval
from cwl_utils.sandboxjs import NodeJSEngine, get_js_engine

import cwl_cleanup

_LIBRARY_PART = """\
// Names and sizes for the files of assay NUMBER.
var formatsNUMBER = {reads: [".fastq", ".fq"], aligned: [".bam", ".cram"], offset: NUMBER};
function stemNUMBER(file, kind) {
  var name = file.basename.replace(/\\.gz$/, "");
  formatsNUMBER[kind].forEach(function (suffix) {
    if (name.slice(-suffix.length) === suffix) {
      name = name.slice(0, -suffix.length);
    }
  });
  return name;
}
function memoryNUMBER(files) {
  var total = 0;
  for (var i = 0; i < files.length; i++) {
    if (files[i].size === undefined) {
      throw new Error("assay NUMBER needs the size of " + files[i].basename);
    }
    total += files[i].size;
  }
  return Math.ceil(total / 1024) + formatsNUMBER.offset;
}
"""


def evaluate(engine: Any, script: str, expected: object) -> float:
    began = time.perf_counter()
    result = engine.eval(script, timeout=600)
    took = time.perf_counter() - began
    if result != expected:
        sys.exit(f"{script} gave {str(result)[:100]}")
    return took


def small(engine: Any, calls: float, work: float) -> float:
    """The mean time in a call, with `work` seconds of Python before each."""
    total = 0.0
    for number in range(int(calls)):
        until = time.perf_counter() + work
        while time.perf_counter() < until:
            pass
        total += evaluate(engine, f"({number} + 1)", number + 1)
    return total / calls


def library(engine: Any, calls: float, kilobytes: float) -> float:
    """The mean time of an expression, the library's first use included. No two have one input."""
    count = int(kilobytes * 1024 / len(_LIBRARY_PART.replace("NUMBER", "99"))) + 1
    parts = [_LIBRARY_PART.replace("NUMBER", str(number)) for number in range(count)]
    requirements: Any = [{"class": "InlineJavascriptRequirement", "expressionLib": parts}]
    began = time.perf_counter()
    for number in range(int(calls)):
        part = number % count
        reads: Any = {"class": "File", "basename": f"s{number}.fq.gz", "size": 1024 * number}
        text = f"$(stem{part}(inputs.reads, 'reads') + ':' + memory{part}([inputs.reads]))"
        result = do_eval(text, {"reads": reads}, requirements, "/out", "/scratch", {"cores": 1})
        if result != f"s{number}:{number + part}":
            sys.exit(f"{text} gave {result}")
    return (time.perf_counter() - began) / calls


def large(engine: Any, megabytes: float) -> float:
    size = int(megabytes * 2**20)
    return evaluate(engine, f"('x'.repeat({size}))", "x" * size)


def cpu(engine: Any, seconds: float) -> float:
    script = f"{{ var end = Date.now() + {seconds * 1000}; while (Date.now() < end); return 1; }}"
    before = time.process_time()
    evaluate(engine, script, 1)
    return time.process_time() - before


def main(side: str, measure: str, *numbers: str) -> None:
    with cwl_cleanup.Scope() if side == "plugin" else contextlib.nullcontext():
        engine = get_js_engine()
        if (type(engine) is NodeJSEngine) != (side == "stock"):
            sys.exit(f"{type(engine)} is not the {side} engine")
        small(engine, 20, 0)
        print("ready", file=sys.stderr, flush=True)
        measures: dict[str, Any] = {"small": small, "library": library, "large": large, "cpu": cpu}
        print(measures[measure](engine, *map(float, numbers)))


if __name__ == "__main__":
    main(*sys.argv[1:])
