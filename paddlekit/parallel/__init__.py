"""Runs one job in a fresh process for each device, and stops them all when one fails."""
