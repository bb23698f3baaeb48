"""The fork server: imports torch and sets up the toolchain once, then forks each worker.

It stays on one thread and off the GPU, because a fork after OpenMP or CUDA has run hangs.
"""

import os
import shutil
import signal
import socket
import sys
import traceback

import torch

from pt2bench.processes.channel import Channel
from pt2bench.processes.process_tree import tie_to_parent
from pt2bench.processes.server import Server


def _serve(channel: Channel) -> None:
    from pt2bench.processes.serving import serve  # On a GPU, only after the fork.

    serve(channel)


def main(descriptor: int, scratch: str) -> None:
    parent = os.getppid()
    server = Server(Channel(socket.socket(fileno=descriptor)), _serve)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        tie_to_parent(signal.SIGTERM)
        torch.set_num_threads(1)
        server.run()
    except (EOFError, ConnectionError, SystemExit):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.workers.clear()
        server.kill_strays()
        if os.getppid() != parent:  # It was killed, and cannot tidy up.
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
