"""Drives a stock Firefox, which Playwright cannot, by its own protocol: JSON with a length before it."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager, suppress

PATIENCE_S = 180  # only a Firefox that is stuck takes so long
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.update.disabledForTesting": True,
    "app.shield.optoutstudies.enabled": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}


class Firefox:
    def __init__(self, stream):
        self._stream, self._sent = stream, 0
        self._receive()  # its greeting
        self.call("NewSession", timeouts={"script": 1000 * PATIENCE_S})

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)) != b":":
            assert digit, "Firefox closed the connection"
            length += digit
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        self._sent += 1
        message = json.dumps([0, self._sent, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def wait_for(self, expression):
        """Its first value that is true."""
        look = f"() => ({expression}) ? arguments[0]({expression}) : setTimeout(look, 100)"
        return self.call("ExecuteAsyncScript", script=f"const look = {look}; look();")


@contextmanager
def started(program, profile):
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = os.environ | {
        "HOME": str(profile),
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",
        "MOZ_CRASHREPORTER_DISABLE": "1",
    }
    log = profile / "output.txt"
    with log.open("wb") as to, subprocess.Popen(command, env=environment, stdout=to, stderr=to) as process:
        try:
            address = "127.0.0.1", _port(process, profile, log)
            with socket.create_connection(address, PATIENCE_S) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.kill()


def _port(process, profile, log):
    announced = profile / "MarionetteActivePort"
    for _ in range(10 * PATIENCE_S):
        if announced.exists() and (port := announced.read_text(encoding="utf-8").strip()):
            return int(port)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
            break
    raise AssertionError(f"Firefox did not start: {log.read_text(encoding='utf-8', errors='replace')}")
