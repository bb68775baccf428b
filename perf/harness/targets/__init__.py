"""The rows of perf/compare."""
