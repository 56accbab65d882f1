"""Files as people save them."""

import bz2
import gzip
import json
import lzma
import sys
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

import gotp
from gotp import InputError
from gotp.bulk.inputs import as_chats
from gotp.bulk.records import read_rows
from gotp.probes.training.labelled import check_classes, read_labelled
from gotp_verifier.wire.conversation import Turn

from .conftest import TINY, logged_texts, write_lines

CLEAN = 'text,kind\n"Hi, you ",1\nné,0\n'
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": "text;kind\nHi, you ;1\nné;0\n",
    "tabs": "text\tkind\nHi, you \t1\nné\t0\n",
    "header case": CLEAN.replace("text,kind", " Text , KIND"),
    "blank rows": CLEAN.replace("\n", "\n,\n\n"),
    "title row": "Survey of May,\n\n" + CLEAN,
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "yes and no": CLEAN.replace(",1", ",Yes").replace(",0", ", no"),
}


def labelled(text, name="data.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return read_labelled(Path(name))


@pytest.mark.parametrize("name", SAVED)
def test_a_spreadsheet_export_reads_like_a_clean_file(name):
    assert [(it.text, it.labels) for it in labelled(SAVED[name]).examples] == [
        ("Hi, you ", {"kind": 1}),
        ("né", {"kind": 0}),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "\ufeff one \r\n\r\n{two\r\n"), ("a.jsonl", '\ufeff{"text": " one "}\r\n\r\n{"text": "{two"}')],
)
def test_lines_keep_their_text_and_their_numbers(name, content):
    Path(name).write_bytes(content.encode())
    assert list(read_rows(Path(name))) == [(1, {"text": " one "}), (3, {"text": "{two"})]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("text,label\n0,Patient 12 has a rash on one arm\n", "line 2: the label is not"),
        ("text,label\na,0.9\nb,0.1\n", "line 2: the label is not"),
        ("sentence,kind\na,1\n", "no column called text"),
        ("text\na\n", "no column of labels"),
        ("text,kind\na,1\nb,maybe\n", "line 3: kind is 'maybe'"),
        ("text,kind\na,1\nb,0\na,0\n", "line 2 and data.csv line 4"),
        ("text,kind\na, b,1\n", "line 2: more cells"),
        ('text,kind\n"a,1\nb,0\nc,1\n', "line 2: a quotation mark is out of place"),
        ("text,kind\n,1\n", "line 2: the text is empty"),
        ("text,kind\n" + "".join(f"t{row},1\n" for row in range(30)), "only one class"),
        (CLEAN, "too few rows"),
        ("", "no column called text"),
    ],
)
def test_a_fault_is_named_by_row_or_column(text, named):
    with pytest.raises(InputError, match=named):
        check_classes(labelled(text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        labelled(CLEAN, encoding=encoding)


RECORDS = [{"text": " one "}, {"text": "né"}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()


def texts(name, content=None):
    if content is not None:
        Path(name).write_bytes(content)
    return [row.record["text"] if isinstance(row.record, dict) else None for row in read_rows(Path(name))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(RECORDS).encode()),
        ("a.JSON", json.dumps(RECORDS, indent=2).encode()),
        ("a.json", LINES),
        ("a.jsonl", json.dumps(RECORDS, indent=2).encode()),
        ("a.jsonl.gz", gzip.compress(LINES)),
        ("a.jsonl.bz2", bz2.compress(LINES)),
        ("a.csv.1", "text\n one \nné\n".encode()),
        ("export", "id,text\n1, one \nid,text\n2,né\n".encode()),
        ("a.csv", 'id, text\n1, " one "\n2, né\n'.encode()),
        ("a.csv.xz", lzma.compress("text\n one \nné\n".encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_container_gives_the_same_rows(name, content):
    assert texts(name, content) == [" one ", "né"]


def test_parquet_with_chats():
    chat = [{"role": "user", "content": "?", "name": None}, {"role": "assistant", "content": "!", "name": "guide"}]
    times = pyarrow.array([1_700_000_000_123_456_789] * 2, pyarrow.timestamp("ns"))
    parquet.write_table(pyarrow.table({"text": ["plain", None], "messages": [None, chat], "time": times}), "a.parquet")
    assert [it.turns[-1] for it in as_chats("a.parquet")] == [
        Turn("user", "plain"),
        Turn("assistant", "!", name="guide"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.xlsx", b"PK\x03\x04\x14\x00", "save the sheet as 'CSV UTF-8'"),
        ("a.jsonl", gzip.compress(LINES), "end its name in .gz"),
        ("a.jsonl.gz", gzip.compress(LINES)[:-9], "cut short"),
        ("a.parquet", LINES, "not Parquet"),
        ("a.json", json.dumps(RECORDS, indent=2).encode()[:-9], "not valid JSON"),
        ("a.csv", b"messages\n\"[{'role': 'user', 'content': 'hi'}]\"\n", "apply json.dumps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_has_its_cause_named(name, content, named):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=named):
        as_chats(name)


@pytest.mark.parametrize(
    "cells",
    [['"Not again, he said', "Kind", 'A 30"', "Thanks"], ['"Fine" is the word', "Thanks"], ['a "b" c', '"', "d"]],
)
def test_a_quotation_mark_in_tsv_swallows_no_row(cells):
    assert texts("a.tsv", ("text\tkind\n" + "".join(f"{cell}\t1\n" for cell in cells)).encode()) == cells


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (json.dumps(RECORDS, indent=2).encode(), [" one ", "né"]),
        (LINES[8:] + LINES, [None, "né", " one ", "né"]),
        (json.dumps([" one ", "né"]).encode(), [" one ", "né"]),
        (b'  "text": "a"\n}\n' + LINES, [None, None, " one ", "né"]),
        (LINES[16:] + LINES, [None, "né", " one ", "né"]),
    ],
    ids=["an array", "from inside a text", "of texts", "from inside a spread record", "from the last brace"],
)
def test_no_json_from_a_pipe_is_taken_for_plain_text(monkeypatch, content, expected):
    Path("piped").write_bytes(content)
    with Path("piped").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert texts("-") == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,kind\na,1.0\nb,NA\nc,0.0\n"),
        ("a.jsonl", '{"text": "a", "kind": 1.0}\n{"text": "b", "kind": NaN}\n{"text": "c", "kind": 0.0}\n'),
    ],
)
def test_a_missing_label_is_blank(name, content):
    assert [it.labels for it in labelled(content, name).examples] == [{"kind": 1}, {}, {"kind": 0}]


def test_three_numbers_are_three_classes():
    dataset = labelled("text,label\na,0\nb,1\nc,2\n")
    assert (dataset.terms, dataset.examples[2].labels) == (["0", "1", "2"], {"0": 0, "1": 0, "2": 1})


@pytest.mark.parametrize("first", [b"{\n", b'[{"role": "user", "content": "a"\n', bytes(99) + b"{}\n"], ids=range(3))
def test_a_bad_first_line_costs_only_itself(first):
    assert texts("a.jsonl", first + LINES) == [None, " one ", "né"]


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ("prompt,completion\nq1,a1\ncompletion,prompt\na2,q2\n", ["a1", "a2"]),
        ("id,text\n1,a\ntext,lang\nb,en\n", ["a", "b"]),
        ("prompt,response\nq1,a1\nanswer,question\na2,q2\n", ["a1", "a2"]),
        ("id,text\n1,a\ntext,label,id\nb,x,2\n", ["a", "b"]),
    ],
)
def test_joined_tables_each_follow_their_own_header(take, table, texts):
    Path("in.csv").write_text(table)
    assert (take("in.csv").refused, logged_texts()) == (0, texts)


def test_a_row_is_not_taken_for_the_header(take):
    Path("in.csv").write_text("body,kind\nhello,greeting\nprivate,text\nbye,text\n")
    with pytest.raises(gotp.InputError, match="no column called text"):
        take("in.csv")


def test_an_array_of_texts_with_roles_is_not_one_chat(take):
    Path("in.json").write_text('[{"role": "user", "text": "a"}, {"role": "assistant", "text": "b"}]')
    assert (take("in.json").attested, logged_texts()) == (2, ["a", "b"])


@pytest.mark.parametrize("stray", ["My test was positive", "My PIN 1234", "My test was positive, so call"])
def test_words_that_slip_into_the_id_column_are_never_shown(cli, stray):
    Path("in.csv").write_text(f"id,text\n1,Dear team\n{stray}\n")
    ran = cli("read", "--inputs", "in.csv", *TINY, status=0 if "," in stray else 2)
    assert "My " not in ran.out + ran.err


@pytest.mark.parametrize(("mark", "refused"), [("", 1), ("\ufeff", 0)])
def test_the_second_header_of_a_table_of_one_column_is_no_text(take, mark, refused):
    Path("in.csv").write_text(f"text\none\n{mark}text\ntwo\n")
    assert (take("in.csv").refused, logged_texts()) == (refused, ["one", "two"])


def test_parquet_with_times_that_python_cannot_hold(take):
    fine = pyarrow.array([1_700_000_000_123_456_789], pyarrow.timestamp("ns"))
    message = pyarrow.StructArray.from_arrays(
        [pyarrow.array(["user"]), pyarrow.array(["hi"]), fine], ["role", "content", "time"]
    )
    columns = {
        "messages": pyarrow.ListArray.from_arrays([0, 1], message),
        "latency": pyarrow.array([1234567891], pyarrow.duration("ns")),
        "date": pyarrow.array([3_000_000], pyarrow.date32()),
    }
    parquet.write_table(pyarrow.table(columns), "in.parquet")
    assert (take("in.parquet").refused, logged_texts()) == (0, ["hi"])


def test_an_empty_cell_is_no_reply_and_a_broken_row_no_prompt(take):
    take(write_lines("a.jsonl", [{"prompt": "asked", "response": float("nan")}]))
    Path("b.csv").write_text("id,prompt,response\n1,hello\nworld,the reply\n2,alone,\n")
    assert (take("b.csv").refused, logged_texts()) == (2, ["asked", "alone"])
