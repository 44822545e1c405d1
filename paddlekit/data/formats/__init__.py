"""One file for each annotation format, with its reader and any writer."""
