"""A library that node compiles once gives what the stock engine's single script gives."""

import re

import pytest
from cwl_utils import sandboxjs
from cwl_utils.errors import JavascriptException
from cwl_utils.expression import jshead

from cwl_cleanup import Scope
from cwl_cleanup.runners.node import evaluator

PADDING = f"/* {'-' * evaluator.SHORTEST_LIBRARY} */"
FRAMES = r"'Error: ' + new Error().stack.match(/.*(evalmachine|named).*/g)"

LIBRARIES = {
    "function": "function f() { return inputs.n; }",
    "strict mode": "function f() { return this === undefined; }",
    "undeclared assignment": "f = 1;",
    "hoisted variables": "var early = [inputs, self, runtime]; function f() { return early; }",
    "order of globals": "var z, early = Object.keys(this); function f() { return early; }",
    "inputs at top level": "var n = inputs.n;",
    "inputs assigned": "inputs = 5; var early = inputs; function f() { return [early, inputs]; }",
    "inputs as a function": "var t = typeof inputs; function inputs() {} function f() { return t }",
    "inputs by let": "let inputs;",
    "self by const": "const self = 1;",
    "inputs read-only": "Object.defineProperty(this, 'inputs', {value: 1, writable: false});",
    "inputs deleted": "try { delete this.inputs; } catch (e) {} function f() { return inputs; }",
    "inputs with a setter": "Object.defineProperty(this, 'inputs', {set: function () {throw 1}});",
    "lexical names": "let a = 1; const b = 2; class C {} const f = () => [a++, b, C.name];",
    "constant assigned": "const b = 2; function f() { b = 3; }",
    "dead zone": "f(); let a; function f() { return a; }",
    "line comment last": "function f() { return 1; } // the end",
    "no semicolon": "var f = function () { return 1; }",
    "open comment": "function f() { return 1; } /*",
    "open template": "var f = `",
    "open if": "function f() { return inputs; } if (false)",
    "open else": "function f() { return inputs; } if (true) {} else",
    "open loop": "function f() { return inputs; } while (false)",
    "open label": "function f() { return inputs; } last:",
    "open assignment": "var f =",
    "open block": "function f() {",
    "syntax error": "function f( {}",
    "throws an error": "\n\nthrow new RangeError('no');",
    "throws a value": "throw {a: 1};",
    "throws when called": "function f() {\n  return null.x;\n}",
    "counts its calls": "var calls = 0; function f() { return ++calls; }",
    "changes a prototype": "Array.prototype.n = ([].n || 0) + 1; function f() { return [].n; }",
    "template objects": "const t = s => s.raw.constructor.n = ([].constructor.n || 0) + 1;"
    "function f() { return t`a`; }",
    "regular expression state": "var r = /a/g; r.test('aa'); function f() { return r.lastIndex; }",
    "last match": "/b+/.test('abbc'); function f() { return RegExp.lastMatch; }",
    "promise": "var x = 1; Promise.resolve().then(() => x++); function f() { return x; }",
    "replaces JSON": "JSON.parse = JSON.stringify = null; function f() { return [1]; }",
    "line endings": f"\r\n\r\u2028\u2029function f() {{ return {FRAMES}; }}\r",
    "renamed": f"//# sourceURL=named.js\nfunction f() {{ return {FRAMES}; }}",
    "not ASCII": "function f() { return 'é€😀\\ud800' + f; }",
    "like the tail": "var x;\nvar inputs = 1;\nvar self = 2;\nfunction f() { return self; }",
    "sees later functions": "var t = typeof later; function f() { return t; }",
}
EXPRESSIONS = [
    "(f())",
    "([inputs, self, runtime, typeof f])",
    "{\n  undeclared = 1;\n}",
    f"({FRAMES})",
    "(1 +)",
    "{ return 1; /* */ }",
    "{ return `*/`; }",
    "{\nvar inputs = 7;\nreturn [inputs, f()]; }",
    "{})(); function later() {} (function () { return f(); }",
    f"{{\n//# sourceURL=named.js\nreturn [f(), {FRAMES}]; }}",
]


@pytest.fixture(scope="module")
def stock():
    engine = sandboxjs.NodeJSEngine()
    yield engine
    engine.__del__()


@pytest.fixture
def engine(stock):
    with Scope():
        assert type(sandboxjs.get_js_engine()) is not type(stock)
        yield sandboxjs.get_js_engine()


def evaluate(engine, expression, library, n=0):
    variables = {"inputs": {"n": n}, "self": None, "runtime": {"cores": 1}}
    return engine.eval(expression, jshead([PADDING, library], variables))


def verdict(*arguments):
    try:
        return evaluate(*arguments)
    except JavascriptException as error:
        engines_frames = r"\s*\n    at (?!.*(evalmachine|named)).*"
        return re.sub(rf"{engines_frames}|'\s*$", "", str(error)).strip()


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_results_and_errors_are_the_stock_ones(engine, stock, library):
    calls = [(expression, 1) for expression in EXPRESSIONS]
    calls += [("([f(), inputs])", n) for n in (2, float("nan"), ";\nvar self = ")]
    for expression, n in calls:
        arguments = (expression, library, n)
        assert verdict(engine, *arguments) == verdict(stock, *arguments), arguments


def test_chance_and_time_move_on_between_expressions(engine):
    library = "var chance = Math.random(), began = Date.now();"
    wait = "{ while (Date.now() <= began) {} return [chance, began, Date.now()]; }"
    chance, _, ended = evaluate(engine, wait, library)
    next_chance, next_began, _ = evaluate(engine, wait, library)
    assert next_chance != chance
    assert next_began >= ended


def test_a_library_is_sent_once_until_others_displace_it(engine, monkeypatch):
    sent = []
    exchange = evaluator.Evaluator._exchange  # noqa: SLF001

    def record(self, request, timeout):
        sent.append(PADDING.encode() in request)
        return exchange(self, request, timeout)

    def use(number):
        for n in range(2):
            assert evaluate(engine, "([k, inputs.n])", f"var k = {number};", n) == [number, n]

    monkeypatch.setattr(evaluator.Evaluator, "_exchange", record)
    most = evaluator.MOST_LIBRARIES
    for number in [*range(most), *range(most)]:
        use(number)
    assert sum(sent) == most
    for number in (most, 0, most - 1):
        use(number)
    assert sum(sent) == most + 2


def test_a_library_that_never_ends_is_timed_out_and_the_next_node_gets_its_own_copy(engine):
    assert evaluate(engine, "(k)", "var k = 1;") == 1
    endless = jshead([PADDING, "for (;;) {}"], {"inputs": {}, "self": None, "runtime": {}})
    with pytest.raises(JavascriptException, match="--eval-timeout"):
        engine.eval("(1)", endless, timeout=0.3)
    assert evaluate(engine, "(k)", "var k = 1;") == 1
