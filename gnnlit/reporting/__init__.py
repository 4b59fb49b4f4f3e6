"""The report of a run: one HTML file that needs no network and runs no script."""

from gnnlit.reporting.page import report

__all__ = ["report"]
