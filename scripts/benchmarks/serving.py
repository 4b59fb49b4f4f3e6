"""Helpers that start `gnnlit serve` on a free loopback port, and open it in Chromium."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 390, "height": 844}


class ServerProcess:
    """A `gnnlit serve` subprocess. As a context manager, it checks that Ctrl+C stops it cleanly.

    Attributes:
        process: The `psutil.Popen` of the server.
        url: Its base URL, with a trailing slash.
        port: Its port.
        ready_time: The `time.perf_counter()` at which it printed the URL.
    """

    def __init__(self, run_path, *flags):
        self._command = [sys.executable, "-m", "gnnlit", "serve", *map(str, [run_path, *flags])]
        self._start_process(port=0)

    def _start_process(self, port):
        """Start the server on `port`, and block until it prints its URL."""
        command = [*self._command, "--port", str(port)]
        self.process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
        stderr = ""
        for line in self.process.stderr:
            stderr += line
            if match := re.search(r"http://127\.0\.0\.1:(\d+)/", line):
                self.url = match[0]
                self.port = int(match[1])
                self.ready_time = time.perf_counter()
                return
        raise RuntimeError(f"The server did not start:\n{stderr}")

    def kill_and_restart(self):
        """Kill the server with SIGKILL, and start it again on the same port."""
        self.process.kill()
        self.process.communicate()
        self._start_process(self.port)

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        self.process.send_signal(signal.SIGINT)
        _, stderr = self.process.communicate()
        print(stderr, end="", file=sys.stderr)
        if exception_type is None:
            assert (self.process.returncode, stderr) == (0, ""), "The server did not stop cleanly."


def get_cpu_seconds(process):
    """Return the user and system CPU time that a `psutil.Process` has used so far."""
    times = process.cpu_times()
    return times.user + times.system


@contextmanager
def launch_chromium():
    """Yield a Playwright browser: the system's Chromium, or else `playwright install`'s."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


def wait_until_loaded(page):
    """Wait until the Playwright `page` shows a view with no loading indicator or progress bar."""
    page.wait_for_selector(
        "main:not([aria-busy]):has(.card, .error):not(:has(.loading, .progress))"
    )
