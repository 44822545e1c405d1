"""What pins a release, and compares later code with it. See docs/compatibility.md.

These modules also run against each release's own code, so they may use only what it has.
"""
