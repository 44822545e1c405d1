"""How long a run takes, and how it is fitted to a time limit."""
