// Evaluates scripts for evaluator.py, one at a time. ES5, for the old nodes that clusters have.
//
// In:  a line "MODE LENGTH", then LENGTH bytes of JSON: the arguments of that mode.
// Out: a line "LENGTH LENGTH", then that many bytes of result and of diagnostics.
"use strict";
var fs = require("fs");
var net = require("net");
var vm = require("vm");
var util = require("util");

var MOST_SPARES = 16;
var FEW_SPARES = 8;
var SHORT = 1024;
var LONG = 65536;
var STRICT = '"use strict";\n';
var TAIL = new RegExp(
  "^var inputs = ([^]*?);\\nvar self = ([^]*?);\\nvar runtime = ([^]*?);\\n" +
  "\\(function\\(\\)\\{([^]*)\\}\\)\\(\\)$"
);
// Such a comment renames the whole script, wherever it is.
var RENAMING = /source(Mapping)?URL/;
var spares = [];
var cancelRefill = function () {};
var libraries = [];
var linter = {};
var diagnostics = [];

// Making a context costs more than most expressions do, so it is done while Python is busy.
// One at a time, so that a request never waits for more than one.
function refill() {
  if (spares.length < MOST_SPARES) {
    spares.push(vm.createContext({}));
    cancelRefill = clearImmediate.bind(null, setImmediate(refill));
  }
}

// A step's expressions come in a burst. While the spares last, stay out of its way.
function planRefill() {
  cancelRefill();
  cancelRefill = spares.length < FEW_SPARES
    ? clearImmediate.bind(null, setImmediate(refill))
    : clearTimeout.bind(null, setTimeout(refill, 1));
}

function freshContext() {
  return spares.pop() || vm.createContext({});
}

function logger(tag) {
  return function () {
    util.format.apply(util, arguments).split("\n").forEach(function (line) {
      diagnostics.push(tag + line);
    });
  };
}

// cwl-utils' script is a head, which holds the expressionLib, and a tail, which declares three
// variables and calls the expression. The next two functions each give null unless running the
// two one after the other, in one context, is the same as running their concatenation.
function compileHead(head) {
  if (head.slice(0, STRICT.length) !== STRICT || RENAMING.test(head)) {
    return null;
  }
  try {
    // A head that is a whole script cannot take in the tail's first statement, as "if (x)" would.
    new vm.Script(head);
    // The tail's variables are hoisted, so the head sees them, and may not redeclare them by let.
    return new vm.Script(head + "var inputs, self, runtime;");
  } catch (error) {
    return null;
  }
}

function compileTail(tail, linesBefore) {
  var parts = TAIL.exec(tail);
  if (!parts || RENAMING.test(tail)) {
    return null;
  }
  try {
    // Three values and one function body declare nothing else that would be hoisted.
    parts.slice(1, 4).forEach(function (value) {
      JSON.parse(value);
    });
    new Function(parts[4]);
    return new vm.Script(STRICT + tail, {lineOffset: linesBefore - 1});
  } catch (error) {
    return null;
  }
}

var modes = {
  plain: function (script) {
    return vm.runInContext(script, freshContext());
  },
  console: function (script) {
    return vm.runInNewContext(script, {console: {log: logger("[log] "), error: logger("[err] ")}});
  },
  head: function (slot, head) {
    var lines = head.match(/\r\n|[\n\r\u2028\u2029]/g).length;
    libraries[slot] = {head: head, lines: lines, compiled: compileHead(head)};
    return null;
  },
  tail: function (slot, tail) {
    var library = libraries[slot];
    var compiled = library.compiled && compileTail(tail, library.lines);
    if (!compiled) {
      return modes.plain(library.head + tail);
    }
    var context = freshContext();
    library.compiled.runInContext(context);
    return compiled.runInContext(context);
  },
  load: function (script) {
    linter = {};
    linter = vm.runInNewContext(script, {});
    return null;
  },
  lint: function (script) {
    return vm.runInNewContext(script, linter);
  }
};

function answer(result, notes) {
  var head = Buffer.byteLength(result) + " " + Buffer.byteLength(notes) + "\n";
  if (result.length + notes.length < SHORT) {
    // The pipe is empty, so it takes this much whole, and the stream's layers can be left out.
    fs.writeSync(1, head + result + notes);
    return;
  }
  // One write wakes the reader once, but joining a long result would copy it.
  var parts = result.length < LONG ? [head + result + notes] : [head, result, notes];
  parts.forEach(function (part) {
    process.stdout.write(part);
  });
}

function evaluate(mode, values) {
  var result = "";
  diagnostics = [];
  try {
    result = String(JSON.stringify(modes[mode].apply(null, values)));
  } catch (error) {
    diagnostics.push(util.format(error));
  }
  answer(result, diagnostics.join("\n"));
  if (mode === "plain" || mode === "tail") {
    planRefill();
  }
}

var chunks = [];
var received = 0;
var request = null;

function joined() {
  return chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
}

function receive(chunk) {
  chunks.push(chunk);
  received += chunk.length;
  if (!request) {
    var head = /^(\w+) (\d+)\n/.exec(joined().toString("ascii", 0, 40));
    request = head && {mode: head[1], start: head[0].length, end: head[0].length + Number(head[2])};
  }
  if (request && received >= request.end) {
    var mode = request.mode;
    var values = JSON.parse(joined().toString("utf8", request.start));
    chunks = [];
    received = 0;
    request = null;
    evaluate(mode, values);
  }
}

// onread leaves out the stream's layers too. A node that lacks it emits "data" instead.
var input = new net.Socket({
  fd: 0,
  readable: true,
  writable: false,
  onread: Buffer.alloc && {
    buffer: Buffer.alloc(LONG),
    callback: function (length, reused) {
      receive(Buffer.from(reused.slice(0, length)));
    }
  }
});
input.on("data", receive);
input.on("end", function () {
  process.exit(0);
});
answer("ready", "");
