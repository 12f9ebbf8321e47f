"""Dumps as people paste them: each reads as the clean one does, or gets a message that names the cause."""

import html
import json
import random
import re
import textwrap

import pytest
from harness import failed, succeeded

T = "tensor<-1x3xf32>"
DUMP = f"""{{
    (%0) = "pd_op.data" () {{dtype:float32,name:"x",place:Place(undefined:0),shape:[-1,3]}} : () -> {T}
    (%1) = "pd_op.data" () {{dtype:bool,name:"go",place:Place(undefined:0),shape:[]}} : () -> tensor<b>
    (%2) = "pd_op.if" (%1) {{stop_gradient:[true]}} -> {T} {{
        (%3) = "pd_op.softmax" (%0) {{axis:0}} : ({T}) -> {T}
        () = "cf.yield" (%3) {{}} : ({T}) ->
    }} else {{
        () = "cf.yield" (%0) {{}} : ({T}) ->
    }}
    (%4) = "pd_op.while" (cond=%1, inputs=%2) {{
    ^%arg_0
        (%5) = "pd_op.logical_not" (%1) {{}} : (tensor<b>) -> tensor<b>
        () = "cf.yield" (%5, %arg_0) {{}} : (tensor<b>, {T}) ->
    }}
    (%6) = "pd_op.relu_" (%4) {{}} : ({T}) -> {T}
    (%7) = "pd_op.fetch" (%4) {{col:0,name:"y"}} : ({T}) -> {T}
    (%8) = "pd_op.fetch" (%0) {{col:1,name:"z"}} : ({T}) -> {T}
}}"""
LINES = DUMP.split("\n")
GLOG = "I1225 10:00:01.123456  4242 pir_interpreter.cc:1541] "
LOGS = [
    GLOG + "New Executor is Running ...",
    "[2025-01-02 10:00:01,123] [ WARNING] can't open \"a{b, see http://example.org/a%20b",
    "/usr/lib/paddle/utils.py:712: UserWarning: No ccache found (size() = 3).",
    "  warnings.warn(warning_message)",
    "{'loss': 0.25}",
    '{"level": "info"}',
    " 50%|█████     | 5/10 [00:01<00:01]",
    "--- Running PIR pass [add_norm_fuse_pass]",
    "(Worker pid=12) 正在加载",
    "",
]
PREFIXES = {
    "glog": lambda i: f"{'IW'[i % 2]}1225 10:00:{i:02}.{i * 991:06} {i * 700:5} printer.cc:{i * 9}] ",
    "logging": lambda i: f"2025-01-02 10:00:01,{i:03} - root - {['INFO', 'DEBUG'][i % 2]} - ",
    "iso time": lambda i: f"2025-01-02T10:00:01.{i}Z ",
    "cat -n": lambda i: f"{i:6}\t",
    "grep -n": lambda i: f"{i}:",
    "gutter": lambda i: f"{i:3} │ ",
    "quote": lambda i: "> ",
    "ray": lambda i: "\x1b[36m(Worker pid=12)\x1b[0m ",
    "rank": lambda i: "[rank0]:INFO:root:",
}


def joined(lines):
    return "\n".join(lines) + "\n"


def with_line(number, line):
    """The dump, with this as its line of that number."""
    return joined([*LINES[: number - 1], line, *LINES[number - 1 :]])


def among_logs(lines):
    return [each for i, line in enumerate(lines) for each in (LOGS[i % len(LOGS)], line)] + LOGS


def sprinkled(text, odd):
    """Anywhere but in the strings of attributes."""
    rng, pieces = random.Random(0), re.findall(r'(?<=:)"\w*"|.|\n', text)
    return "".join(piece + odd * (rng.random() < 0.2 and piece != ":") for piece in pieces)


def read(work, text):
    (work / "pasted.ir").write_bytes(text if isinstance(text, bytes) else text.encode())
    return work.irc("pasted.ir", "--emit", "ir")


READABLE = {
    "no braces": joined(LINES[1:-1]),
    "no opening brace": joined(LINES[1:]),
    "no braces, after a heading": "Out[3]: " + joined(LINES[1:-1]),
    "one line": " ".join(LINES),
    "first line of a message": GLOG + "program: " + DUMP + " done",
    "among logs": joined(among_logs(LINES)),
    "no braces, among logs": joined(among_logs(LINES[1:-1])),
    "after other braces": 'config: {\n  "a": {\n  }\n}\n' + DUMP,
    "ops quoted around it": f"{GLOG}run {LINES[1]}\n{DUMP}\n{GLOG}run {LINES[14]}\n...",
    "fenced": f"It's this:\n```mlir\n{DUMP}\n```\nWhy is %6 wrong?",
    "fenced, no braces": f"```\n{joined(LINES[1:-1])}```\nThanks",
    "curly quotes": re.sub('"([^"]*)"', r"“\1”", DUMP),
    "wrapped at blanks": joined(
        each for line in LINES for each in textwrap.wrap(line, 30, break_long_words=False, break_on_hyphens=False)
    ),
    **{f"line ends {ascii(end)}": DUMP.replace("\n", end) for end in ["\r", "\r\r\n", "\u2028", "\x85"]},
    **{f"blanks {ascii(odd)}": DUMP.replace(" ", odd) for odd in "\xa0\u2009\u202f\u3000"},
    **{
        f"sprinkled {ascii(odd)}": sprinkled(DUMP, odd)
        for odd in [*"\ufeff\u200b\u200e\u2060\xad", "\x1b[1;31m", "\x1b[m\x1b[K", "\x1b(B", "\x1b]8;;a\x1b\\"]
    },
    **{code: DUMP.encode(code) for code in ["utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]},
    **{
        f"{name}, {form}": joined(prefix(i) + line for i, line in enumerate(lines, 1))
        for name, prefix in PREFIXES.items()
        for form, lines in {"whole": LINES, "no braces": LINES[1:-1], "among logs": among_logs(LINES)}.items()
    },
}


@pytest.mark.parametrize("name", READABLE)
def test_it_reads_as_the_clean_dump(work, name):
    assert succeeded(read(work, READABLE[name])).stdout == succeeded(read(work, DUMP)).stdout


def test_strings_stay_as_they_are(work):
    name = "a\u200b\xa0“\x1b[0m\n> INFO }\r\n..."
    text = joined("> " + line for line in LINES).replace('"y"', f'"{name}"')
    (work / "pasted.ir").write_bytes(text.encode())
    succeeded(work.irc("pasted.ir", "--emit", "ir", "-o", "printed.ir"))
    assert f'name:"{name}"'.encode() in (work / "printed.ir").read_bytes()


REFUSED = {
    "no closing brace": (joined(LINES[:-2]), ":16:.*cut short"),
    "no start": (joined(LINES[2:]), ":3:.*%0 is not defined.*cut off"),
    "a cut line": (DUMP.replace(LINES[14], LINES[14][:40]), "line 15 seems to be cut short"),
    "a line cut in a string": (DUMP.replace(LINES[1], LINES[1][:51]), "line 2 seems to be cut short"),
    "the tail of an op": (DUMP.replace(LINES[14], LINES[14][20:].replace("(%", "%", 1)[3:]), ":15:"),
    "an ellipsis": (DUMP.replace(LINES[16], "..."), ":17:.*left out"),
    "a notice": (DUMP.replace(LINES[16], "[1 line truncated]"), ":17:.*left out"),
    "a log in an op's place": (DUMP.replace(LINES[14], LOGS[0]), ":16:.*ops are missing"),
    "a shortened line": (DUMP.replace("{axis:0}", "{ax...}"), ":5:.*shortened"),
    "a quoted op": (with_line(15, f"{GLOG}erase {LINES[14]}"), ":15:.*prefix"),
    "an op that is commented out": (DUMP.replace(LINES[14], "#" + LINES[14]), ":15:.*prefix"),
    "a log that names a value": (with_line(15, GLOG + "%4 is dead"), ":15:.*log line"),
    "a log within an op": (DUMP.replace("{axis:0}", "{ax" + LOGS[0][:-4] + "\nis:0}"), ":5:.*log line"),
    "two programs": (joined("> " + line for line in LINES * 2), ":20:.*more ops follow"),
    "escaped": (json.dumps({"log": DUMP}), ":1:.*escaped"),
    "repr": (repr(DUMP), ":1:.*escaped"),
    "html": (html.escape(DUMP), ":2:.*HTML"),
    "colours without escapes": (DUMP.replace("\n", "[0m\n"), "colour codes"),
    "an arrow": (DUMP.replace("->", "→"), r":2:.*U\+2192.*word processor"),
    "a zero": (DUMP.replace("else", "\0else"), "line 7 has a zero byte"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_cause_is_named(work, name):
    text, expected = REFUSED[name]
    message = failed(read(work, text))
    assert re.search(expected, message) and "syntax error" not in message and message.count("error: ") == 1


def test_a_dump_is_refused_wherever_it_is_cut(work):
    for length in range(12, len(DUMP), 7):
        assert "cut short" in failed(read(work, DUMP[:length])), length


def test_a_dump_is_never_misread_however_it_is_wrapped(work):
    clean = succeeded(read(work, DUMP)).stdout
    for width in range(20, 100):
        done = read(work, joined(line[i : i + width] for line in LINES for i in range(0, len(line), width)))
        assert done.stdout == clean or "wrapped" in failed(done), width


def test_a_slip_in_an_op_written_by_hand_is_not_taken_for_a_log_line(work):
    start = '(%x) = pd_op.data () {name:"x"} -> tensor<2x3xf32>\n(%y) = pd_op.softmax (%x)'
    for slip in "\naxis:0", " {stop_gradient:[true]\naxis:0\n}":
        assert "model.ir:4:1: error" in work.compile_error(start + slip + '\n() = pd_op.fetch (%y) {name:"y"}')
