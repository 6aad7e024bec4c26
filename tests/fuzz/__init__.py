"""Fuzz targets for the parsers that we wrote. A target takes bytes, and raises if it finds a fault.

docs/development.md has the commands.
"""
