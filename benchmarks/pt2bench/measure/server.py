"""The name under which a driver of any release starts the fork server."""

import sys

from pt2bench.processes.fork_server import main

if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
