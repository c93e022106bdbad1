"""`python -m feedline` runs the command."""

from feedline.cli.main import main

raise SystemExit(main())
