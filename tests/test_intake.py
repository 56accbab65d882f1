"""Each row of a file is logged once, and what is erased is gone."""

import gzip
import random
import re
import shutil
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import pytest

import gotp

from .conftest import RELEASES, TINY, TINY_PACK, logged_texts, words, write_lines

ROWS = ["one", "two", "ok", "three", "ok", "four", "five"]


def on_disk():
    return b"".join(path.read_bytes() for path in Path().glob("log.db*"))


@pytest.mark.parametrize(
    ("later", "added"),
    [
        (ROWS, []),
        ([*ROWS, "ok", "six"], ["ok", "six"]),
        (["zero", *ROWS], ["zero"]),
        (ROWS[1:], []),
        (sorted(ROWS), []),
        (["one", "TWO", *ROWS[2:]], ["TWO"]),
        (["a", "b", "c"], ["a", "b", "c"]),
    ],
    ids=["same", "appended", "prepended", "cut", "sorted", "edited", "replaced"],
)
@pytest.mark.parametrize("name", ["in.jsonl", "moved/other.jsonl"])
def test_a_changed_file_adds_only_its_new_rows(take, name, later, added):
    take("in.jsonl", ROWS)
    Path("in.jsonl").unlink()
    assert take(name, later).attested == len(added)
    assert (take(name).attested, logged_texts()) == (0, ROWS + added)


def test_the_folder_is_moved_and_the_file_compressed(take):
    take("a/in.jsonl", ["only"], log="a/log.db")
    Path("a").rename("b")
    assert take("b/in.jsonl", log="b/log.db").already_there == 1
    Path("b/in.jsonl.gz").write_bytes(gzip.compress(Path("b/in.jsonl").read_bytes()))
    Path("b/in.jsonl").unlink()
    assert take("b/in.jsonl.gz", log="b/log.db").already_there == 1


def test_equal_rows_of_two_days_are_each_logged(take):
    take("monday.jsonl", ["hi", *words(9)])
    assert take("tuesday.jsonl", ["hi", *words(9, 1)]).attested == 10


@pytest.mark.parametrize(("repeats", "added"), [("old", ["new", "newer"]), ("new", ["one", "new", "newer"])])
def test_in_doubt_nothing_is_logged_until_the_user_chooses(cli, take, repeats, added):
    take("in.jsonl", ROWS)
    write_lines("in.jsonl", [{"text": text} for text in ("one", "new", "newer")])
    command = ("attest", "--inputs", "in.jsonl", "--log", "log.db", "--key", "me.key", *TINY)
    assert (f"--repeats {repeats}" in cli(*command, status=2).err, logged_texts()) == (True, ROWS)
    cli(*command, "--repeats", repeats)
    cli(*command)
    assert logged_texts() == ROWS + added


@pytest.mark.parametrize(
    "files",
    [
        [range(100), range(50), range(50, 100)],
        [range(100), range(60, 160), range(157, 170)],
        [range(50), range(50, 100), range(110)] * 2,
        [range(100), range(0, 100, 2), range(80), range(100)],
    ],
    ids=["split", "overlapping", "joined, twice over", "filtered, and an older copy"],
)
def test_files_that_share_rows(take, files):
    for at, rows in enumerate(files):
        take(
            f"{rows.start}-{rows.stop}-{rows.step}.jsonl",
            [f"row {row}" for row in rows],
            repeats="old" if rows.step > 1 else None,
        )
        if at == 0:
            gotp.Log("log.db").erase(45)
    assert logged_texts() == [f"row {row}" for row in range(max(rows.stop for rows in files)) if row != 45]


def test_a_change_of_ids_is_asked_about_and_brings_no_erased_row_back(take):
    write_lines("in.jsonl", [{"user_id": f"u{at}", "text": text} for at, text in enumerate(ROWS)])
    take("in.jsonl")
    gotp.Log("log.db").erase(3)
    with pytest.raises(gotp.InputError, match="6 of its rows may be in the log"):
        take("in.jsonl", ROWS)
    assert take("in.jsonl", repeats="old") == take("in.jsonl") == gotp.RowCounts(already_there=6, erased=1)


def test_another_pack_is_asked_about(take, tiny_model):
    take("in.jsonl", ROWS)
    again = partial(gotp.attest_file, "in.jsonl", tiny_model, RELEASES[0] / "trained.gotpack", "me.key", log="log.db")
    with pytest.raises(gotp.InputError, match="another pack"):
        again()
    assert [again(repeats="new").attested, again().attested, take("in.jsonl").attested] == [7, 0, 0]


@pytest.mark.parametrize("vocabulary", [6, 40, 2000])
def test_a_week_of_traffic_that_repeats_itself_loses_no_row(take, vocabulary):
    chance, said, expected, asked = random.Random(vocabulary), words(vocabulary), [], 0
    for day in range(7):
        expected += (texts := chance.choices(said, [1 / rank for rank in range(1, vocabulary + 1)], k=60))
        try:
            take(f"{day}.jsonl", texts)
        except gotp.InputError:
            asked += bool(take(f"{day}.jsonl", repeats="new"))
    assert (logged_texts(), asked) == (expected, 0)


@pytest.mark.parametrize("seed", range(12))
def test_whatever_befalls_a_file_no_row_is_doubled_or_missed(take, seed):
    chance, fresh = random.Random(seed), iter(words(400, seed))
    name, expected, deleted = "in.jsonl", Counter(), []

    def row():
        expected[text := chance.choice(["ok", "thanks", *(next(fresh) for _ in range(3))])] += 1
        return text

    take(name, texts := [row() for _ in range(12)])
    for step in range(8):
        match chance.choice(["append", "insert", "delete", "shuffle", "move"]):
            case "append":
                texts += [row() for _ in range(3)]
            case "insert":
                texts.insert(chance.randrange(len(texts)), row())
            case "delete":
                deleted.append(texts.pop(chance.randrange(len(texts))))
            case "shuffle":
                chance.shuffle(texts)
            case "move":
                name = Path(name).rename(f"in-{step}.jsonl")
        try:
            take(name, texts)
        except gotp.InputError:
            assert deleted  # and a row like it has come, which may be that row put back
            take(name, repeats="new")
        assert Counter(logged_texts()) == expected


def test_an_erased_row_stays_out_and_costs_no_neighbour(take):
    take("in.jsonl", ROWS)
    gotp.Log("log.db").erase(3)
    assert take("in.jsonl", [*ROWS[1:], "six"]) == gotp.RowCounts(attested=1, already_there=5, erased=1)
    assert take("copy.jsonl", ROWS[::-1][:-1], repeats="new").erased == 1
    assert b"three" not in on_disk()


def test_forgetting_drops_the_digests_too(take):
    take("in.jsonl", ROWS)
    gotp.Log("log.db").erase(3)
    gotp.Log("log.db").erase(3, forget=True)
    assert take("in.jsonl").attested == 1


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_erasing_half_of_a_large_log_leaves_none_of_it(take, journal):
    texts = [f"<{at}>" + "x" * (at * 37 % 90) for at in range(5000 if journal == "delete" else 300)]
    gotp.Log("log.db", "me.key").close()
    with closing(sqlite3.connect("log.db")) as other:
        assert other.execute(f"PRAGMA journal_mode = {journal}").fetchall() == [(journal,)]
        indices = []
        take("in.jsonl", texts, on_row=lambda row: indices.append(row.place["index"]))
        erased = random.Random(0).sample(range(len(texts)), len(texts) // 2)
        gotp.Log("log.db").erase([indices[at] for at in erased])
        left = set(map(int, re.findall(rb"<(\d+)>x{8}", on_disk())))
    assert left == {at for at in set(range(len(texts))) - set(erased) if "x" * 8 in texts[at]}


@pytest.mark.parametrize("wrong", [[0, 99], ["0"], [True], [0.0], [2**70]])
def test_a_wrong_index_erases_nothing(take, wrong):
    take("in.jsonl", ROWS)
    with pytest.raises(gotp.InputError):
        gotp.Log("log.db").erase(wrong)
    assert logged_texts() == ROWS


def test_a_log_of_the_first_release_knows_its_rows_after_a_move(take):
    for name in ("erased.db", "rows.jsonl", "peer.key"):
        shutil.copy(RELEASES[0] / name, name)
    before = gotp.Log("erased.db").checkpoint()
    with Path("rows.jsonl").open("a") as file:
        file.write('{"text": "new"}\n')
    # Another text may stand where the erased one did.
    with pytest.raises(gotp.InputError, match=r"1 of its rows .* line 2"):
        take("rows.jsonl", log="erased.db", key="peer.key")
    assert take("rows.jsonl", log="erased.db", key="peer.key", repeats="old") == gotp.RowCounts(1, 3, 0, 1)
    assert logged_texts("erased.db") == ["kept", "Oui.", "kept", "new"]
    verifier = gotp.Verifier(gotp.SigningKey.load("peer.key").public, TINY[1], TINY_PACK)
    findings = gotp.audit("erased.db", verifier, "me.key", earlier=before).findings
    assert (findings.reproduced, findings.extends) == (4, [4])


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"text": ' + b"[" * 990 + b"]" * 990 + b"}", "nested"),
        (b'{"text": ' + b"[" * 200_000, "nested"),
        (b'{"text": "' + b"x" * 2**24 + b'"}', "longer than the limit"),
        (b'{"text": "a", "text": "b"}', "twice"),
        (b'{"text": "cut \\ud83d"}', "half of a character"),
    ],
    ids=["Latin-1", "deep", "deeper", "long", "repeated key", "surrogate"],
)
def test_a_bad_line_costs_only_itself(take, bad, named):
    good, refused = [b'{"text": "row %d"}' % at for at in range(600)], []
    Path("in.jsonl").write_bytes(b"\n".join([*good[:300], bad, *good[300:]]))
    counts = take("in.jsonl", on_row=lambda row: row.error and refused.append((row.line, named in str(row.error))))
    assert (counts.attested, refused) == (600, [(301, True)])


@pytest.mark.parametrize("seed", range(8))
def test_a_daily_job_with_erasures_and_rotation_and_no_ids(take, seed):
    chance, fresh, expected = random.Random(seed), iter(words(500, seed)), []

    def traffic(count):
        expected.extend(texts := [chance.choice(["hi", "ok", "yes", *islice(fresh, 3)]) for _ in range(count)])
        return texts

    take("in.jsonl", texts := traffic(100))
    erased = chance.sample([at for at, text in enumerate(texts[:-9]) if len(text) > 3], 6)
    gotp.Log("log.db").erase(erased)
    expected[:] = [text for at, text in enumerate(texts) if at not in erased]
    traffic(30)
    take("in.jsonl", expected, repeats="new")
    take(Path("in.jsonl").rename("in.jsonl.1"))
    take("in.jsonl", traffic(30))
    assert logged_texts() == expected


def test_a_pipes_rows_are_known_in_their_file(take, monkeypatch):
    with write_lines("in.jsonl", [{"text": text} for text in ROWS]).open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        take("-")
    gotp.Log("log.db").erase(3)
    assert take("in.jsonl", [*ROWS, "three", "six"]) == gotp.RowCounts(attested=1, already_there=6, erased=2)


def test_one_shared_row_with_a_nested_id_is_asked_about(take):
    rows = [{"prompt": f"{at}?", "response": {"id": f"r{at}", "choices": [{"text": "!"}]}} for at in range(9)]
    take(write_lines("a.jsonl", rows[:5]))
    with pytest.raises(gotp.InputError, match="1 of its rows may be"):
        take(write_lines("b.jsonl", rows[4:]))


def test_two_jobs_across_a_rotation_double_nothing(take):
    def rotate(_):
        if Path("in.jsonl").exists():
            take(Path("in.jsonl").rename("in.jsonl.1"), repeats="old")

    with pytest.raises(gotp.InputError, match="was moved"):
        take("in.jsonl", words(600), on_row=rotate)
    assert logged_texts() == words(600)
