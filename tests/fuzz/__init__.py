"""Fuzz targets for the parsers that we wrote. A target takes bytes, and raises if it finds a fault.

    uv run --with atheris python -m tests.fuzz [--seconds 60] [TARGET ...]
    uv run python -m tests.fuzz TARGET --replay FILE

Corpora and findings go to build/fuzz/. `pytest` runs each target on its seeds, without atheris.
"""
