"""Files as people save them."""

from pathlib import Path

import pytest

from gotp import InputError
from gotp.bulk.records import read_rows
from gotp.probes.training.labelled import check_classes, read_labelled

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
