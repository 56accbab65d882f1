"""Rows that may be old are known or asked about, and the user's answer is right for them all."""

import gzip
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

import gotp

from .conftest import RELEASES, logged_texts, words, write_lines

MARKS = {
    "id": lambda at: {"id": f"u{at}", "timestamp": at},
    "any other name": lambda at: {"eventId": f"u{at}"},
    "row_id": lambda at: {"row_id": at},
    "pk": lambda at: {"pk": at},
    "timeUnixNano": lambda at: {"timeUnixNano": at},
    "Mongo": lambda at: {"_id": {"$oid": f"u{at}"}},
    "Elastic": lambda at: {"@timestamp": f"2027-01-01T00:00:00.{at:03}Z"},
}


def asked(take, name, count, **settings):
    with pytest.raises(gotp.InputError, match=f"since {count} of its rows may be"):
        take(name, **settings)
    return take(name, repeats="old", **settings)


@pytest.mark.parametrize("overlap", [1, 2])
@pytest.mark.parametrize("marks", MARKS.values(), ids=MARKS)
def test_exports_that_overlap_are_asked_about_only_there(take, marks, overlap):
    texts = ["thanks" if at % 5 == 2 else f"row {at}" for at in range(100)]
    rows = [{"text": text} | marks(at) for at, text in enumerate(texts)]
    take(write_lines("a.jsonl", rows[:50]))
    asked(take, write_lines("b.jsonl", rows[50 - overlap :]), overlap)
    assert logged_texts() == texts


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("marks", MARKS.values(), ids=MARKS)
def test_the_same_words_under_other_ids_are_not_taken_for_a_copy(take, marks, inside):
    # On a message, a field that is not plainly an id or a time must be declared harmless.
    take = partial(take, ignore=["pk", "timeUnixNano"])

    def day(start):
        messages = [{"role": "user", "content": text} for text in ("one", "two", "three")]
        return [
            {"messages": [message | marks(at)]} if inside else {"messages": [message]} | marks(at)
            for at, message in enumerate(messages, start)
        ]

    take(write_lines("monday.jsonl", day(0)))
    with pytest.raises(gotp.InputError, match="3 of its rows may be"):
        take(write_lines("tuesday.jsonl", day(3)))


def test_a_time_is_the_same_however_it_is_written(take):
    take(write_lines("a.jsonl", [{"text": f"row {at}", "time": f"2027-01-01T09:0{at}:00"} for at in range(5)]))
    Path("b.csv").write_text("text,time\n" + "".join(f"row {at},2027-01-01 09:0{at}:00\n" for at in range(4, 9)))
    assert asked(take, "b.csv", 1).attested == 4


def test_files_of_one_row_are_joined(take):
    for at in range(3):
        take(f"{at}.jsonl", [f"request {at}"])
    write_lines("day.jsonl", [{"text": text} for text in ("new", "request 0", "request 1", "request 2")])
    assert asked(take, "day.jsonl", 3).attested == 1


@pytest.mark.parametrize("at", [0, 3, 5])
def test_a_piece_of_one_row_is_asked_about(take, at):
    take("in.jsonl", texts := words(6))
    assert asked(take, write_lines("piece.jsonl", [{"text": texts[at]}]), 1).attested == 0


@pytest.mark.parametrize("texts", [words(600), ["ok", "hi"] * 300], ids=["all different", "all repeats"])
def test_two_jobs_on_copies_of_a_file_double_nothing(take, texts):
    copy = Path("copy.jsonl.gz")
    copy.write_bytes(gzip.compress(write_lines("in.jsonl", [{"text": text} for text in texts]).read_bytes()))

    def other_job_first(items, *_):
        take(copy)
        return items

    with pytest.raises(gotp.InputError, match="another process"):
        take("in.jsonl", track=other_job_first)
    assert logged_texts() == texts


def test_two_jobs_on_different_files_both_finish(take):
    def other_job_first(items, *_):
        take("other.jsonl", ["hi", *words(9, 1)])
        return items

    assert take("in.jsonl", ["hi", *words(9)], track=other_job_first).attested == 10


def test_a_first_release_log_and_its_file_without_the_erased_row(take):
    shutil.copy(RELEASES[0] / "erased.db", "log.db")
    first, _, *rest = (RELEASES[0] / "rows.jsonl").read_text().splitlines(keepends=True)
    Path("rows.jsonl").write_text("".join([first, *rest]))
    assert asked(take, "rows.jsonl", 3, key=RELEASES[0] / "peer.key").attested == 0


def test_a_first_release_log_that_two_files_filled_at_once(take):
    ours, theirs = words(12), words(12, 1)
    take("both.jsonl", [text for pair in zip(ours, theirs) for text in pair])
    with closing(sqlite3.connect("log.db")) as database:
        database.executescript(
            "DROP TABLE files; DROP TABLE rows; DROP TABLE beside; DROP TABLE erased_words;"
            " UPDATE private SET source = randomblob(32); PRAGMA user_version = 1"
        )
    rotated = write_lines("ours.jsonl.1", [{"text": text} for text in (*ours[-3:], *words(20, 2))])
    assert asked(take, rotated, 3).attested == 20


def with_tools(at):
    tool = {"type": "function", "function": {"name": "w", "parameters": {f"only_{at}": "x"}}}
    return {
        "id": f"r{at}",
        "system": "Be brief.",
        "messages": [{"role": "user", "content": f"SECRET\n{at}"}],
        "tools": [tool],
    }


@pytest.mark.parametrize("again", ["sorted keys", "parquet", "other line ends", "another system prompt"])
def test_an_export_of_the_same_chats_doubles_nothing_and_brings_no_erased_one_back(take, again):
    take(name := write_lines("a.jsonl", rows := [with_tools(at) for at in range(4)]))
    gotp.Log("log.db").erase(0)
    text = "".join(json.dumps(row, sort_keys=True) + "\n" for row in rows)
    if again == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), name := "b.parquet")
    else:
        changes = {"other line ends": ("\\n", "\\r\\n"), "another system prompt": ("brief", "kind")}
        (name := Path("b.jsonl")).write_text(text.replace(*changes.get(again, ("", ""))))
    counts = asked(take, name, 3) if again == "another system prompt" else take(name)
    assert counts == gotp.RowCounts(already_there=3, erased=1)


def test_an_erased_row_stays_out_of_a_pipe_too(take, monkeypatch):
    def piped(rows):
        with write_lines("in.jsonl", rows).open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return take("-")

    piped(rows := [{"id": 1, "text": "SECRET"}, {"text": "PRIVATE"}, {"id": 2, "text": "hi"}])
    gotp.Log("log.db").erase([0, 1, 2])
    assert (piped([*rows, {"id": 3, "text": "hi"}]), logged_texts()) == (gotp.RowCounts(attested=1, erased=3), ["hi"])


def test_a_row_that_goes_on_from_an_erased_conversation_is_refused_until_that_is_forgotten(take):
    chat = [{"role": "user", "content": "SECRET"}, {"role": "assistant", "content": "Noted."}]
    take(write_lines("in.jsonl", [{"messages": chat}]))
    gotp.Log("log.db").erase(0)
    write_lines("in.jsonl", [{"messages": [*chat, {"role": "user", "content": "Thanks."}]}, {"text": "hi"}])
    assert (take("in.jsonl"), b"SECRET" in Path("log.db").read_bytes()) == (gotp.RowCounts(1, 0, 1), False)
    gotp.Log("log.db").erase(0, forget=True)
    assert take("in.jsonl").attested == 1


def test_a_row_whose_time_was_touched_is_asked_about(take):
    rows = [{"id": f"r{at}", "text": f"row {at}", "updated_at": "2025-01-01"} for at in range(9)]
    take(write_lines("in.jsonl", rows))
    rows[2]["updated_at"] = "2025-01-02"
    assert asked(take, write_lines("in.jsonl", [*rows, {"id": "r9", "text": "row 2"}]), 1).attested == 1


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("change", [{"response": "[redacted]"}, {"response": None}, {"system": "New."}, {"time": 5}])
def test_an_erased_row_stays_out_by_its_id_whatever_else_changes(take, monkeypatch, change, piped):
    take(write_lines("in.jsonl", [row := {"id": "r1", "prompt": "SECRET", "response": "ok"}]))
    gotp.Log("log.db").erase(0)
    with write_lines("in.jsonl", [row | change, {"id": "r1", "prompt": "another day"}]).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert take("-" if piped else "in.jsonl") == gotp.RowCounts(attested=1, erased=1)


def test_a_small_overlap_of_everyday_words_loses_nothing(take):
    Path("mon.csv").write_text("id,text\n1,hi\n2,refund\n3,thanks\n4,my order\n")
    Path("tue.csv").write_text("id,text\n4,my order\n5,thanks\n6,hi\n7,refund\n")
    take("mon.csv")
    assert asked(take, "tue.csv", 1).attested == 3
