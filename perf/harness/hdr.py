"""Reads the HdrHistogram logs of `ringkeeper bench`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

Histogram = Any


def read(path: Path) -> tuple[float, list[Histogram]]:
    """The wall-clock time at which measuring began, and a histogram for each interval."""
    # Not at the top: a script finds its way into target/venv only once it runs.
    from hdrh.log import HistogramLogReader

    reader = HistogramLogReader(str(path), merge([]))
    try:
        intervals = list(iter(reader.get_next_interval_histogram, None))
        return reader.get_start_time_sec(), intervals
    finally:
        reader.close()


def merge(histograms: Iterable[Histogram]) -> Histogram:
    from hdrh.histogram import HdrHistogram

    total = HdrHistogram(1, 3600 * 10**9, 3)
    for histogram in histograms:
        if histogram.get_total_count():
            total.add(histogram)
    return total


def micros(histogram: Histogram, percentile: float) -> float:
    return float(histogram.get_value_at_percentile(percentile)) / 1000
