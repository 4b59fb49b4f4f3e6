"""The decision log: round trips, durability and malformed files."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gnnlit import GnnlitError
from gnnlit.cleaning.decisions import DecisionLog

ASCII_TRIPLE = ("a", "r", "b")
UNICODE_TRIPLE = ("Zoë", "r", "東村")


@pytest.fixture
def log(tmp_path):
    return DecisionLog(tmp_path / "run.decisions.csv")


def test_special_identifiers_round_trip(log):
    names = ["=1+1", "'=1+1", "''@x", "'s-Hertogenbosch", "'", "-1", 'a, "b"', "NA", "007"]
    decisions = {(name, name, name): True for name in names}
    log.append_decisions(decisions.items())
    assert log.read_decisions() == decisions
    assert "\n'=1+1,'=1+1,'=1+1,1\n" in log.path.read_text(encoding="utf-8")


def test_last_decision_for_a_triple_wins(log):
    log.append_decisions([(ASCII_TRIPLE, True), (UNICODE_TRIPLE, True), (ASCII_TRIPLE, False)])
    assert list(log.read_decisions().items()) == [(UNICODE_TRIPLE, True), (ASCII_TRIPLE, False)]
    log.append_decisions([(UNICODE_TRIPLE, None)])
    assert log.read_decisions() == {ASCII_TRIPLE: False}
    assert log.path.read_text(encoding="utf-8-sig") == (
        "head,relation,tail,label\na,r,b,1\nZoë,r,東村,1\na,r,b,0\nZoë,r,東村,\n"
    )


def test_write_that_fails_at_any_byte_loses_only_itself(log, monkeypatch):
    log.append_decisions([(UNICODE_TRIPLE, True)])
    content = log.path.read_bytes()
    write_bytes = Path.write_bytes
    for byte_count in range(len(content) + len("Zoë,r,東村,0\n".encode())):

        def write_partially(path, data, byte_count=byte_count):
            write_bytes(path, data[:byte_count])
            raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", write_partially)
            with pytest.raises(GnnlitError, match="No space left"):
                log.append_decisions([(UNICODE_TRIPLE, False)])
        assert log.path.read_bytes() == content
    log.append_decisions([(ASCII_TRIPLE, True)])
    assert log.read_decisions() == {UNICODE_TRIPLE: True, ASCII_TRIPLE: True}
    assert list(log.path.parent.iterdir()) == [log.path]


def test_append_syncs_the_file_before_the_rename_and_the_directory_after_it(log, monkeypatch):
    events = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: events.append((os.fstat(descriptor), log.read_decisions()))
    )
    log.append_decisions([(ASCII_TRIPLE, True)])
    (file_status, before_rename), (directory_status, after_rename) = events
    assert os.path.samestat(file_status, log.path.stat())
    assert file_status.st_size == log.path.stat().st_size
    assert os.path.samestat(directory_status, log.path.parent.stat())
    assert (before_rename, after_rename) == ({}, {ASCII_TRIPLE: True})


@pytest.mark.parametrize(
    ("last_line", "expected"), [(b"a,r,b,", {}), (b"a,r,b,0", {ASCII_TRIPLE: False})]
)
def test_last_row_without_a_line_break_is_read_and_kept(log, last_line, expected):
    content = b"head,relation,tail,label\na,r,b,1\n" + last_line
    log.path.write_bytes(content)
    assert log.read_decisions() == expected
    log.append_decisions([(UNICODE_TRIPLE, True)])
    assert log.path.read_bytes() == content + "\nZoë,r,東村,1\n".encode()


def test_concurrent_logs_of_one_file_lose_no_decision(log):
    triples = [(f"e{index}", "r", "b") for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda triple: DecisionLog(log.path).append_decisions([(triple, True)]), triples
            )
        )
    assert log.read_decisions() == dict.fromkeys(triples, True)


def test_append_keeps_a_symbolic_link_and_the_file_mode(log, tmp_path):
    log.path.touch(0o600)
    link = tmp_path / "link.csv"
    link.symlink_to(log.path)
    DecisionLog(link).append_decisions([(ASCII_TRIPLE, True)])
    assert log.read_decisions() == {ASCII_TRIPLE: True}
    assert log.path.stat().st_mode & 0o777 == 0o600


def test_append_keeps_the_delimiter_and_column_order_of_an_edited_file(log):
    log.path.write_bytes(b'Label;head;relation;tail;note\r\n;;;;\r\n0;"a";r;b;"sure; yes"')
    log.append_decisions([(UNICODE_TRIPLE, True)])
    assert log.read_decisions() == {ASCII_TRIPLE: False, UNICODE_TRIPLE: True}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"head,relation,tail\na,r,b\n", "line 1: a file of decisions has the columns"),
        (b"head,relation,tail,label\na,r,b,maybe\n", "line 2: expected .* 'a,r,b,maybe'"),
        (b"head,relation,tail,label\na,r,b,1\na,r\n", "line 3"),
        (b"head,relation,tail,label\na,,b,1\n", "line 2"),
        (b"head,relation,tail,label\nZo\xeb,r,b,1\n", "line 2: .* not UTF-8"),
        (b"head,relation,tail,label\na,r,b,1\nZo\xeb,r,b,0", "line 3: .* not UTF-8"),
        (b"head,relation,tail,label\na,r,b,1\na,r", "line 3"),
        (b"head,relation,tail,label\na,r,b,1\na,r,b,\0\0", "line 3"),
    ],
)
def test_malformed_file_is_rejected_and_left_unchanged(log, content, message):
    log.path.write_bytes(content)
    with pytest.raises(GnnlitError, match=message):
        log.read_decisions()
    with pytest.raises(GnnlitError, match=message):
        log.append_decisions([(ASCII_TRIPLE, True)])
    assert log.path.read_bytes() == content


def test_append_reports_an_unwritable_path(tmp_path):
    with pytest.raises(GnnlitError, match=r"could not be written .* --decisions"):
        DecisionLog(tmp_path / "missing directory" / "decisions.csv").append_decisions(
            [(ASCII_TRIPLE, True)]
        )


def test_read_rows_reports_line_numbers_and_revocations(log):
    assert log.read_rows() == []
    log.path.write_bytes(b"head,relation,tail,label\na,r,b,1\n\na,r,b,\n")
    assert log.read_rows() == [(2, ASCII_TRIPLE, True), (4, ASCII_TRIPLE, None)]


def test_file_with_only_byte_order_mark_is_empty(tmp_path):
    log = DecisionLog(tmp_path / "decisions.csv")
    log.path.write_bytes(b"\xef\xbb\xbf")
    assert log.read_decisions() == {}
    log.append_decisions([(("a", "r", "b"), True)])
    assert log.path.read_text("utf-8-sig") == "head,relation,tail,label\na,r,b,1\n"
