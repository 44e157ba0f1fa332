"""The parts of bench/report.py, which generates the figures of docs/performance.md."""
