"""`python -m ascend_hil`, for a bare checkout in which the `ascend-hil` command is not installed."""

from ascend_hil.cli import main

raise SystemExit(main())
