"""The running process: its imports, CPU, threads, signals, messages and argument checks."""
