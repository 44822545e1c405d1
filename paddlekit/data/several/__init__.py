"""Reads several dataset folders as one."""
