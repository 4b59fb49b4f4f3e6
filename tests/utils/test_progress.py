from gnnlit.utils import progress
from gnnlit.utils.progress import (
    ProgressListener,
    report_progress,
    report_status,
    track_progress,
    use_progress,
)


class RecordingListener(ProgressListener):
    def __init__(self):
        self.events = []

    def on_status(self, message):
        self.events.append(message)

    def on_progress(self, fraction, description):
        self.events.append(fraction)


def test_events_reach_only_the_innermost_listener():
    listener = RecordingListener()
    with use_progress(listener):
        report_status("outer")
        with use_progress(False):
            report_status("inner")
        assert list(track_progress("abcd")) == ["a", "b", "c", "d"]
    report_status("after")
    assert listener.events == ["outer", 0, 0.25, 0.5, 0.75, 1]


def test_console_prints_throttled_lines_without_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "DESCRIPTION_INTERVAL_SECONDS", 0)
    with use_progress(True):
        report_status("name \x1b[2J")
        report_progress(0.0, "epoch 1/2")
        report_progress(0.75)
    assert capsys.readouterr() == ("", "name \\x1b[2J\nepoch 1/2\n")
