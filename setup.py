"""Builds in a new folder. In `build/lib`, setuptools would keep, and ship, files that were since deleted."""

from tempfile import TemporaryDirectory

from setuptools import setup

with TemporaryDirectory() as folder:
    setup(options={"build": {"build_base": folder}})
