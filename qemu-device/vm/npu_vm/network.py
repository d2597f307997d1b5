# SPDX-License-Identifier: MIT
"""A cluster's network: its addresses, and the switch, which is a few threads of npu-vm's."""

import contextlib
import queue
import socket

from . import start_thread

# Frames that wait for a node. Past this, as when it has stopped, they are dropped.
QUEUE_LENGTH = 1024


def host_name(node: int) -> str:
    return f"npu-vm-{node}"


def address(node: int) -> str:
    """From a range that no real network has, so no setting in the host's /etc can name it."""
    return f"192.0.2.{node + 1}"


def mac(node: int) -> bytes:
    return bytes([0x52, 0x54, 0, 0, 0, node + 1])


def variables(node: int, nodes: int) -> dict[str, str]:
    return {
        "NPU_VM_NODE": str(node),
        "NPU_VM_NODES": str(nodes),
        "NPU_VM_FIRST_ADDRESS": address(0),
        # The defaults of torchrun's options.
        "PET_NODE_RANK": str(node),
        "PET_NNODES": str(nodes),
        "PET_MASTER_ADDR": address(0),
    }


class Switch:
    """Passes Ethernet frames between QEMUs. On a socket, each follows its length in four bytes."""

    def __init__(self) -> None:
        self._ports: dict[bytes, queue.Queue[bytes]] = {}

    def connect(self, node: int) -> socket.socket:
        """Returns QEMU's end of the node's cable. It replaces any earlier one."""
        ours, theirs = socket.socketpair()
        port: queue.Queue[bytes] = queue.Queue(QUEUE_LENGTH)
        self._ports = self._ports | {mac(node): port}
        start_thread(self._receive, ours, port)
        start_thread(self._transmit, ours, port)
        return theirs

    def _receive(self, cable: socket.socket, source: queue.Queue[bytes]) -> None:
        with cable.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while len(header := stream.read(4)) == 4:
                size = int.from_bytes(header, "big")
                if len(frame := stream.read(size)) < size:
                    break
                known = self._ports.get(frame[:6])
                for port in [known] if known else self._ports.values():
                    if port is not source:
                        with contextlib.suppress(queue.Full):
                            port.put_nowait(header + frame)

    @staticmethod
    def _transmit(cable: socket.socket, port: queue.Queue[bytes]) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                cable.sendall(port.get())
