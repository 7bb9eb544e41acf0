"""Forces a schedule on ranks with events, so that a race shows every time and a healthy run waits for nothing."""

import time
from typing import Any

from ascend_hil.checks import Rank

_POLL_SECONDS = 0.001


class Pace:
    """One rank's view of one round. A rank that is held lets its peer run as far as the protocol allows."""

    def __init__(self, rank: Rank, scope: str) -> None:
        self.rank = rank
        self._scope = scope
        self._asked = self._answered = 0

    def post(self, event: str, value: Any = None) -> None:
        self.rank.post(f"{self._scope}-{event}", value)

    def posted(self, event: str) -> bool:
        return self.rank.posted(f"{self._scope}-{event}")

    def wait(self, event: str) -> Any:
        return self.rank.wait(f"{self._scope}-{event}")

    def barrier(self, place: str, value: Any = None) -> list[Any]:
        """Waits for all ranks, and gives every rank's value."""
        self.post(f"{place}-{self.rank.index}", value)
        return [self.wait(f"{place}-{index}") for index in range(self.rank.count)]

    meet = barrier  # its first name

    def hold_for(self, peer: int) -> bool:
        """Wait until the peer can go no further without us (True), or has finished (False)."""
        self._asked += 1
        self.post(f"ask-{peer}-{self._asked}")
        while not self.posted(f"finished-{peer}"):
            if self.posted(f"stuck-{peer}-{self._asked}"):
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def stuck(self) -> None:
        """Call this again and again while waiting for another rank."""
        if self.posted(f"ask-{self.rank.index}-{self._answered + 1}"):
            self._answered += 1
            self.post(f"stuck-{self.rank.index}-{self._answered}")

    def finished(self) -> None:
        self.post(f"finished-{self.rank.index}")
