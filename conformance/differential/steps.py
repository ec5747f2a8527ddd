"""The kinds of step in a random workflow.

Each has the inputs `previous`, a file, and `name`, which is unique in the workflow. Its outputs are
`file` and perhaps `more`. On stock each has one possible result, so no background process writes to
an output after the tool has exited: there stock's result depends on timing.
"""

from collections.abc import Mapping

Document = dict[str, object]

_INPUTS = {"previous": "File", "name": "string"}
_JAVASCRIPT: Document = {"InlineJavascriptRequirement": {}}


def _collected(kind: str, suffix: str, **fields: object) -> Document:
    return {"type": kind, "outputBinding": {"glob": f"$(inputs.name){suffix}"}, **fields}


def _tool(script: str, more: Mapping[str, object] | None = None, **fields: object) -> Document:
    """The script has the previous file as $1 and the name as $2, and runs once $2.txt is begun."""
    return {
        "class": "CommandLineTool",
        "baseCommand": ["sh", "-c", f'{{ cat "$1"; echo "$2"; }} > "$2.txt"\n{script}', "sh"],
        "arguments": ["$(inputs.previous.path)", "$(inputs.name)"],
        "inputs": _INPUTS,
        "outputs": {"file": _collected("File", ".txt"), **({"more": more} if more else {})},
        **fields,
    }


def _initial(*listing: object) -> Document:
    return {"InitialWorkDirRequirement": {"listing": list(listing)}}


_DIRECTORY = _collected("Directory", ".d")
_EXTRA = _collected("File", ".more")
_STDOUT = "$(inputs.name).more"

SUCCEEDING: dict[str, Document] = {
    "plain": _tool(""),
    "streams": _tool(
        "cat; echo error >&2",
        {"type": "stdout"},
        stdin="$(inputs.previous.path)",
        stdout=_STDOUT,
        stderr="$(inputs.name).txt",
    ),
    "large": _tool("seq 300000", {"type": "stdout"}, stdout=_STDOUT),
    "closed-pipe": _tool('{ yes; echo "yes: $?" >> "$2.txt"; } | head -n 1 >/dev/null'),
    "modes": _tool('touch -d 2001-01-01 "$2.more"; chmod 500 "$2.more"', _EXTRA),
    "odd-name": _tool('echo é > "$2.more é"', _collected("File", ".more*")),
    "optional": _tool("", _collected("File?", ".missing")),
    "array": _tool('for n in 1 2 3; do echo $n > "$2.$n"; done', _collected("File[]", ".[0-9]")),
    "directory": _tool(
        'mkdir -p "$2.d/a/empty"; cp "$1" "$2.d/a/copy"; touch "$2.d/.hidden"', _DIRECTORY
    ),
    "empty-directory": _tool('mkdir "$2.d"', _DIRECTORY),
    "read-only-directory": _tool(
        'mkdir -p "$2.d/a"; echo x > "$2.d/a/x"; chmod -R a-w "$2.d/a"', _DIRECTORY
    ),
    "symlink": _tool('echo target > "$2.target"; ln -s "$2.target" "$2.more"', _EXTRA),
    "symlink-to-input": _tool('ln -s "$(realpath "$1")" "$2.more"', _EXTRA),
    "symlink-in-directory": _tool('mkdir "$2.d"; echo x > "$2.d/x"; ln -s x "$2.d/y"', _DIRECTORY),
    "hard-link": _tool('ln "$2.txt" "$2.more"', _EXTRA),
    "secondary-files": _tool(
        'echo data > "$2.more"; echo index > "$2.more.index"',
        _collected("File", ".more", secondaryFiles=[".index", ".missing?"]),
    ),
    "manifest": _tool(
        """printf '{"file": {"class": "File", "path": "%s.txt"}, "more": 5}' "$2" """
        "> cwl.output.json",
        {"type": "int"},
    ),
    "initial-text": _tool(
        'cat given >> "$2.txt"',
        requirements=_initial({"entryname": "given", "entry": "for $(inputs.name)\n"}),
    ),
    "initial-writable": _tool(
        'echo changed >> "$2.more"',
        _EXTRA,
        requirements=_initial(
            {"entryname": "$(inputs.name).more", "entry": "$(inputs.previous)", "writable": True}
        ),
    ),
    "variable": _tool(
        'echo "$GIVEN" >> "$2.txt"',
        requirements={"EnvVarRequirement": {"envDef": {"GIVEN": "é $(inputs.name)"}}},
    ),
    "temporary-file": _tool('cp "$1" "$TMPDIR/copy"; mv "$TMPDIR/copy" "$2.more"', _EXTRA),
    "time-limit": _tool("", requirements={"ToolTimeLimit": {"timelimit": 600}}),
    "success-code": _tool(
        "exit 3",
        {"type": "int", "outputBinding": {"outputEval": "$(runtime.exitCode)"}},
        successCodes=[3],
        requirements=_JAVASCRIPT,
    ),
    "output-expression": _tool(
        "",
        {
            "type": "string",
            "outputBinding": {
                "glob": "$(inputs.name).txt",
                "outputEval": "${ return self[0].size + ' é€ ' + JSON.stringify([1.5, null]); }",
            },
        },
        requirements=_JAVASCRIPT,
    ),
    "expression-tool": {
        "class": "ExpressionTool",
        "requirements": _JAVASCRIPT,
        "inputs": _INPUTS,
        "outputs": {"file": "File", "more": "Any"},
        "expression": "${ return {more: {big: 1e21, list: [0.1, null, inputs.name]}, file: "
        "{class: 'File', basename: inputs.name + '.txt', contents: inputs.previous.basename}}; }",
    },
    "awaited-children": _tool('for n in 1 2 3; do echo child >> "$2.txt" & done; wait'),
    "orphan-on-a-pipe": _tool('( (sleep 0.3; echo late) & ) | cat >> "$2.txt"'),
    "late-writer-elsewhere": _tool("(exec > scratch.log 2>&1; sleep 0.3; echo late) &"),
    "endless-log": _tool("(while echo alive; do sleep 0.1; done) > server.log 2>&1 &"),
    "idle-child": _tool("sleep 1000 &", {"type": "stdout"}, stdout=_STDOUT),
    "silent-loop": _tool("while sleep 0.1; do :; done &", {"type": "stdout"}, stdout=_STDOUT),
    "daemon": _tool("(cd / && setsid sleep 1000 >/dev/null 2>&1 &)"),
    "new-session": _tool("""exec setsid sh -c 'sleep 0.5; echo after >> "$0.txt"' "$2" """),
}

FAILING: dict[str, Document] = {
    "exit-code": _tool("exit 7"),
    "temporary-failure": _tool("exit 75", temporaryFailCodes=[75]),
    "zero-is-failure": _tool("", permanentFailCodes=[0], successCodes=[1]),
    "killed": _tool("kill -KILL $$"),
    "terminated": _tool("kill -TERM $$"),
    "fails-in-new-session": _tool("exec setsid sh -c 'exit 7'"),
    "fails-with-child": _tool("sleep 1000 >/dev/null 2>&1 & exit 1"),
    "missing-output": _tool('rm "$2.txt"'),
    "missing-command": _tool("", baseCommand=["no-such-command"]),
    "expression-throws": _tool(
        "", arguments=["${ throw 'on purpose'; }"], requirements=_JAVASCRIPT
    ),
}

KINDS = {**SUCCEEDING, **FAILING}
