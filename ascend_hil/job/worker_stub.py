"""Ray starts this in place of a worker. It asks for a fork that runs its arguments, and lives as long as that does."""

import marshal
import os
import socket
import sys

VARIABLE = "ASCEND_HIL_WORKER_FORKS"

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.environ[VARIABLE])
        socket.send_fds(server, [marshal.dumps((sys.argv[1:], dict(os.environ), os.getcwd()))], [0, 1, 2])  # noqa: PTH109
        server.recv(1)
