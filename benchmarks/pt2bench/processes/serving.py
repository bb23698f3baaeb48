"""A worker's end of the wire."""

import os
from pathlib import Path

from pt2bench.processes.forker import Forker
from pt2bench.processes.ranks import LocalRanks
from pt2bench.processes.wire import Wire
from pt2bench.scenario import SCRATCH_VARIABLE
from pt2bench.worker.service import Service


def serve(wire: Wire, service: Service | None = None) -> None:
    service = service or Service()
    ranks = None
    while request := wire.receive():
        if ranks:
            wire.send(ranks.call(request))
        elif (action := request.pop("do")) == "launch":
            ranks = LocalRanks(request["count"], Path(os.environ[SCRATCH_VARIABLE]), serve)
            wire.send({})
        else:
            wire.send(reply := service.answer(action, request))
            if reply.get("can_fork"):
                Forker(wire, lambda own: serve(own, service)).run()
