"""For tools that look for a setup.py. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
