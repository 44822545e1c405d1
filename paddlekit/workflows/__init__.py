"""Whole jobs, from folders to folders. Each command of the command line calls one."""
