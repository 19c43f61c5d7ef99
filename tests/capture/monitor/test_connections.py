"""Real connections on loopback, where two addresses stand for two hosts."""

import os
import socket
import sys

import pytest

from commscope.capture.monitor import connections
from commscope.capture.monitor.connections import Connections, Counters, read_counters
from commscope.steplog.layout import Window


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's counters")
@pytest.mark.parametrize(("address", "names"), [("127.0.0.2", 1), ("127.0.0.1", 0)])
def test_both_ends_have_one_name_and_reading_leaves_them_as_they_were(address, names):
    before = read_counters()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), source_address=(address, 0)) as client,
        server.accept()[0] as accepted,
    ):
        for sender, receiver in ((client, accepted), (accepted, client)):
            sender.sendall(bytes(5000))
            receiver.recv(5000, socket.MSG_WAITALL)
        found = [own for name, own in read_counters().items() if name not in before]
        assert [own.received for own in found] == [5000] * names
        assert os.get_blocking(client.fileno()) and client.send(b"x") == len(accepted.recv(1))


def test_a_window_is_noted_once_with_what_was_sent_since_it_was_ordered(monkeypatch):
    readings = [
        {"ring": Counters(100, 0, 4000), "idle": Counters(5, 5, 0), "made anew": Counters(900, 0, 0)},
        {"ring": Counters(700, 9, 9000), "idle": Counters(5, 5, 0), "made anew": Counters(1, 0, 0)},
    ]
    monkeypatch.setattr(connections, "read_counters", iter(readings).__next__)
    own, window = Connections(), Window(20, 5, "healthy")
    notes = [own.look(None, 5), *(own.look(window, step) for step in (10, 24, 26, 30))]
    assert notes == [None, None, None, {"connections": {"first": 20, "steps": 16, "sent": {"ring": (600, 5000)}}}, None]
