# SPDX-License-Identifier: MIT
"""Events in a guest's PCIe slots."""

import contextlib
import time

from . import VmError
from .guest import Guest
from .qemu import npu_device

UNPLUG_SECONDS = 60
POLL_SECONDS = 0.05
# A bad TLP, a completion time-out and a data link protocol error, at their default severities.
AER_ERRORS = {"correctable": "BAD_TLP", "nonfatal": "COMP_TIME", "fatal": "DLP"}


class Slot:
    def __init__(self, guest: Guest, text: str) -> None:
        count = guest.setup.options.npus
        if text not in map(str, range(count)):
            raise VmError(f"there is no slot '{text}': the guest has {count}")
        self.number = int(text)
        self._guest = guest
        self._device = f"npu{text}"
        self._property: dict[str, object] = {
            "path": f"/machine/peripheral/{self._device}",
            "property": "removed",
        }
        # Afterwards, every slot would look empty.
        guest.require_running()

    def unplug(self) -> None:
        self._require_device()
        self._await_release(ask=True)

    def pull_out(self) -> None:
        self._require_device()
        self._guest.ask_qemu("qom-set", self._property | {"value": True})

    def plug(self) -> None:
        if self._removed() is False:
            raise VmError(f"slot {self.number} is in use")
        self._await_release(ask=False)
        guest = self._guest
        guest.ask_qemu("device_add", npu_device(guest.setup, guest.node, self.number))

    def raise_error(self, kind: str) -> None:
        self._require_device()
        command = f"pcie_aer_inject_error {self._device} {AER_ERRORS[kind]}"
        answer = str(self._guest.ask_qemu("human-monitor-command", {"command-line": command}))
        if not answer.startswith("OK"):
            raise VmError(answer.strip())

    def _require_device(self) -> None:
        if self._removed() is not False:
            raise VmError(f"slot {self.number} is empty")

    def _removed(self) -> bool | None:
        """True from a surprise removal until the guest has turned the slot off, and then None."""
        try:
            return bool(self._guest.ask_qemu("qom-get", self._property))
        except VmError:
            return None

    def _await_release(self, ask: bool) -> None:
        waited = 0.0
        while self._removed() is not None:
            if waited > UNPLUG_SECONDS:
                raise VmError(f"the guest did not release slot {self.number} in {UNPLUG_SECONDS} s")
            if ask:
                # QEMU refuses while the guest is still busy with the slot's last event.
                with contextlib.suppress(VmError):
                    self._guest.ask_qemu("device_del", {"id": self._device})
                    ask = False
            time.sleep(POLL_SECONDS)
            waited += 0 if self._guest.is_debugged() else POLL_SECONDS
