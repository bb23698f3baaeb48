"""A worker's loop: receive a request, carry it out, and send the response."""

import functools
import os
from pathlib import Path

from pt2bench import protocol
from pt2bench.environment import layout
from pt2bench.processes.channel import Channel
from pt2bench.processes.ranks import LocalRanks
from pt2bench.processes.server import Server
from pt2bench.scenario import SCRATCH_VARIABLE
from pt2bench.worker.service import Service


def serve(channel: Channel, service: Service | None = None) -> None:
    """Serve until the driver closes the channel. A parent's forks inherit its `service`."""
    if service is None:
        service = Service()
    service.ask_driver = functools.partial(_ask_driver, channel)
    while True:
        request = channel.receive()
        if isinstance(request, protocol.LaunchRanks):
            _serve_through_ranks(channel, request.count)
        if isinstance(request, protocol.RecordReference | protocol.ProbeRounding):
            layout.reuse_large_blocks()  # Page faults would take half of their time.
        response = service.respond(request)
        channel.send(response)
        if response.reply == protocol.ParentReady(can_fork=True):
            Server(channel, functools.partial(serve, service=service)).run()


def _ask_driver(channel: Channel, message: protocol.Message) -> None:
    channel.send(protocol.Response(message))
    channel.receive()


def _serve_through_ranks(channel: Channel, count: int) -> None:
    ranks = LocalRanks(count, Path(os.environ[SCRATCH_VARIABLE]), serve)
    channel.send(ranks.join())
    while True:
        channel.send(ranks.call(channel.receive()))
