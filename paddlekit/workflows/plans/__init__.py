"""Decides all that a run needs, from what the user asked, any resumed run and the recipe."""
