"""`python -m paddlekit`."""

from paddlekit.cli import main

raise SystemExit(main())
