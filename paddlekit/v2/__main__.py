"""`python -m paddlekit.v2`."""

from paddlekit.cli import main
from paddlekit.paddlex.v2.command_line import paddlex2_flags

raise SystemExit(main(command=paddlex2_flags))
