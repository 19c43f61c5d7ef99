"""A small process beside a rank, which sees that SIGTERM ends it even if it can run no Python.

It is run as a script. Standard input brings the numbers of the signals that the rank gets, which Python writes without
the GIL, and the rank's own words. Standard output passes the numbers on to the rank's watchdog. It ends with the rank.
"""

import contextlib
import os
import select
import signal
import sys
import time

# The rank's words, which also show that it can run Python: whether SIGTERM would end it if commscope were not there.
FATAL, NOT_FATAL = 254, 255
_ANSWER_S = 1.0  # Python hands the GIL over within milliseconds, unless native code keeps it
_LAST_WORDS_S = 10.0  # for a rank that has answered; torchrun and Slurm follow with SIGKILL after 30
# The rank's handler gives way to the default as it runs, so the next SIGTERM is fatal. Not every C library can do that.
_BLOWS = (*[signal.SIGTERM] * 5, getattr(signal, "SIGKILL", signal.SIGTERM))
_BETWEEN_BLOWS_S = 0.2


def _stand_by(rank: int, sign: str) -> None:
    is_fatal, told, due, blows = True, None, None, list(_BLOWS)
    while blows:
        if not select.select([0], [], [], None if due is None else max(due - time.monotonic(), 0))[0]:
            os.kill(rank, blows.pop(0))
            due = time.monotonic() + _BETWEEN_BLOWS_S
            continue
        if not (heard := os.read(0, 256)):
            return
        with contextlib.suppress(BlockingIOError):
            if numbers := bytes(number for number in heard if number < FATAL):
                os.write(1, numbers)
        for number in heard:
            if number == signal.SIGTERM and is_fatal and told is None:
                told = time.monotonic()
                due = told + _ANSWER_S
                with contextlib.suppress(OSError):
                    os.close(os.open(sign, os.O_CREAT | os.O_WRONLY))
            elif number == NOT_FATAL:
                is_fatal, told, due = False, None, None
            elif number == FATAL:
                is_fatal, due = True, None if told is None else told + _LAST_WORDS_S


if __name__ == "__main__":
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # a peer must see the rank's sockets close when it dies
    if not os.fork():  # as an orphan, so that a job which waits for all its children does not wait for this one
        _stand_by(int(sys.argv[1]), sys.argv[2])
    os._exit(0)
