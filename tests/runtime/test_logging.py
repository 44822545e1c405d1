import logging as standard
import sys

import pytest
from support import Smooth, fit, start_script

import paddlekit as pdx
from paddlekit.runtime import logging


@pytest.fixture
def attach():
    added = []

    def add(logger, handler):
        standard.getLogger(logger).addHandler(handler)
        added.append((logger, handler))

    yield add
    for logger, handler in added:
        standard.getLogger(logger).removeHandler(handler)
        handler.close()


def test_handlers_get_what_log_level_allows(caplog, capsys, monkeypatch):
    monkeypatch.setattr(pdx, "log_level", 1)
    logging.info("progress")
    logging.warning("100% of %s")
    assert caplog.record_tuples == [("paddlekit", standard.WARNING, "100% of %s")]
    assert capsys.readouterr().err.endswith(" [WARNING] 100% of %s\n")


def test_an_applications_console_prints_each_message_once(attach, capsys):
    attach(None, handler := standard.StreamHandler(sys.stderr))
    handler.setLevel(standard.WARNING)
    logging.info("progress")
    logging.warning("careful")
    ours, theirs = capsys.readouterr().err.splitlines()
    assert ours.endswith("[INFO] progress") and theirs == "careful"


@pytest.mark.ranks
def test_a_ranks_messages_reach_the_handlers(shapes, caplog, capsys):
    fit(Smooth, shapes, 1, devices=2)
    assert sum("[EVAL]" in message for message in caplog.messages) == 1
    assert capsys.readouterr().err.count("[EVAL]") == 1


def test_importing_paddle_first_changes_no_message():
    process = start_script("import paddle, paddlekit as pdx; pdx.utils.logging.info('hello')")
    (line,) = [line for line in process.communicate()[1].splitlines() if "hello" in line]
    assert line[8:] == " [INFO] hello"
