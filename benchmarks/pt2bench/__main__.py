import sys

from pt2bench.cli import main

sys.exit(main())
