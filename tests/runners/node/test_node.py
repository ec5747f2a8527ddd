"""Our evaluator beside the stock engine."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import psutil
import pytest
from cwl_utils import sandboxjs
from cwl_utils.errors import JavascriptException
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RUN, ended

from cwl_cleanup import Scope
from cwl_cleanup.runners.node import pool

atoms = st.one_of(
    st.integers(-99, 99).map(str),
    st.text(max_size=8).map(json.dumps),
    st.sampled_from(
        """null undefined NaN 1.5e300 true inputs inputs.a.b twice missing this Object.keys(this)
        typeof(require) typeof(console) Symbol() 1n '\\ud800' 'é€😀' (leak=1) )
        Date(0).length""".split()  # noqa: SIM905
    ),
)
FORMS = ["({} + {})", "[{}, {}]", "({{a: {}, b: {}}})", "{}[{}]", "twice({}, {})", "({} ? {} : 0)"]
FORMS += ["(function () {{ throw {} || new RangeError({}); }})()", "JSON.parse({}, {})"]
expressions = st.recursive(
    atoms, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)
LIBRARY = 'var inputs = {"a": [1, 2]}; function twice(x) { return [x, x]; }'


@pytest.fixture
def engine():
    with Scope():
        yield sandboxjs.get_js_engine()


def nodes():
    return [p for p in psutil.Process().children(recursive=True) if p.name().startswith("node")]


def verdict(engine, expression):
    try:
        return repr(engine.eval(f"({expression})", LIBRARY))
    except JavascriptException as error:
        return re.sub(
            r"\s*\n    at .*|'\s*$", "", str(error)
        ).strip()  # the frames are the engine's


def test_generated_expressions_get_the_stock_results_and_errors(engine):
    stock = sandboxjs.NodeJSEngine()
    assert type(engine) is not type(stock)

    @settings(max_examples=300)
    @given(expressions)
    def compare(expression):
        assert verdict(engine, expression) == verdict(stock, expression)

    try:
        compare()
    finally:
        stock.__del__()


def test_each_expression_has_a_fresh_context_in_one_node(engine):
    for _ in range(30):
        assert (
            engine.eval("{ var had = [].dirty; Array.prototype.dirty = 1; return had || 0; }") == 0
        )
    assert (
        sandboxjs.exec_js_process("f(2)", context="({f: function (x) { return x * 3; }})")[1] == "6"
    )
    assert len(nodes()) == 1


def test_js_console(engine, caplog):
    caplog.set_level("INFO", "cwl_utils")
    assert (
        engine.eval("{ console.log('a', 1); console.error('b\\nc'); return 1; }", js_console=True)
        == 1
    )
    assert "[log] a 1\n[err] b\n[err] c" in caplog.messages


def test_threads_share_a_bounded_pool(engine):
    with ThreadPoolExecutor(16) as threads:
        answers = [
            threads.submit(copy_context().run, engine.eval, f"({n} * 2)") for n in range(200)
        ]
    assert [answer.result() for answer in answers] == list(range(0, 400, 2))
    assert 1 <= len(nodes()) <= pool.SIZE


def test_python_blocks_while_node_works(engine):
    engine.eval("(0)")
    before = time.thread_time()
    engine.eval("{ var until = Date.now() + 1000; while (Date.now() < until) {} return 0; }")
    assert time.thread_time() - before < 0.2


def test_a_time_out_ends_node_and_the_next_expression_works(engine):
    with pytest.raises(JavascriptException, match=r"after 0.3 seconds.*--eval-timeout"):
        engine.eval("{ for (;;) {} }", timeout=0.3)
    assert not nodes()
    assert engine.eval("(1)") == 1


def test_a_dead_node_is_an_error_that_says_so(trial):
    run = trial.start([*RUN, "cwltool", "--eval-timeout=1000", trial.case("js-loop"), "--mark=x"])
    run.signal_descendant(run.wait_busy(), signal.SIGKILL)
    assert "node died while it evaluated an expression: signal 9" in ended(run, 1).stderr


@pytest.mark.parametrize(
    ("case", "text"),
    [("js-non-ascii", "é€" * 4999), ("js-8mb", "x" * 2**23)],
    ids=["non-ascii", "8mb"],
)
def test_long_results_come_back_whole(trial, case, text):
    assert json.loads(ended(trial.start([*RUN, "cwltool", trial.case(case)])).stdout) == {
        "text": text
    }


def test_the_time_limit_error_through_cwltool(trial):
    outcome = ended(trial.start([*RUN, "cwltool", "--eval-timeout=1", trial.case("js-timeout")]), 1)
    assert "time limit for an expression, which --eval-timeout sets" in outcome.stderr


def test_jshint_still_speaks(trial):
    document = trial.write(
        "t.cwl", trial.case("js-non-ascii").read_text().replace("new Array(5000)", "nope")
    )
    assert (
        "W117: 'nope' is not defined"
        in ended(trial.start([*RUN, "cwltool", "--validate", document])).stdout
    )


def test_answers_of_each_size_follow_one_another_in_order(engine):
    for size in (1, 1021, 1022, 70_000, 2, 5000, 1021, 300_000, 3):
        text = "€" * size
        assert engine.eval(f"({json.dumps(text)})") == text


def test_node_does_not_load_extra_certificates(engine, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "/no/such/file")
    monkeypatch.setenv("TZ", "XXX-3")
    assert engine.eval("(new Date(0).getHours())") == 3
    (node,) = nodes()
    assert "NODE_EXTRA_CA_CERTS" not in node.environ()
