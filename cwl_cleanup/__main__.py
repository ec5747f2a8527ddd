"""`python -m cwl_cleanup` is the `cwl-cleanup` command."""

import sys

from .cli import main

sys.exit(main())
