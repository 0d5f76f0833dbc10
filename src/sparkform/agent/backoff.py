"""How long to wait before asking a server again, and when to stop."""

import re
from collections.abc import Callable, Mapping
from email.message import Message
from urllib.error import HTTPError

from sparkform.agent.system import Failure
from sparkform.agent.web import Source, explain, is_final

# The Hub counts requests in windows of five minutes. A server that is still closed after two of
# them is not about to open.
LONGEST_PAUSE, LONGEST_WAIT = 301, 602
# Takes the seconds to wait, and the reason if it is worth showing.
Sleep = Callable[[float, str | None], None]
Headers = Message | Mapping[str, str]


class GaveUp(Failure):
    def __init__(self, cause: str, cure: str | None) -> None:
        super().__init__(f"{cause}; {cure}" if cure else cause)
        self.cause, self.cure = cause, cure


def asked_pause(headers: Headers) -> int:
    """Give the seconds that a server asks to be left alone for, within reason."""
    # The Hub sends no Retry-After. `t` is when a used-up quota returns, in whole seconds.
    quotas = (headers.get("RateLimit") or "").split(",")
    spent = ",".join(quota for quota in quotas if re.search(r"\br\s*=\s*0\b", quota))
    asked = [int(seconds) + 1 for seconds in re.findall(r"\bt\s*=\s*([0-9]{1,9})", spent)]
    asked += map(int, re.findall(r"^[0-9]{1,9}$", headers.get("Retry-After") or ""))
    return min(max(asked, default=0), LONGEST_PAUSE)


class Backoff:
    """For one run of failures."""

    def __init__(self, source: Source, sleep: Sleep) -> None:
        self.source, self.sleep = source, sleep
        self.failures, self.waited = 0, 0.0

    def wait(self, status: int = 0, headers: Headers | None = None) -> bool:
        """Pause after a failure. False, with no pause, when it is time to give up."""
        self.failures += 1
        asked = asked_pause(headers) if headers else 0
        self.waited += (pause := asked or 2 ** (self.failures - 2))
        if self.failures >= self.source.attempts or self.waited > LONGEST_WAIT:
            return False
        reason = f"{self.source.label} answered HTTP {status}; waiting {asked} s, as it asks"
        if advice := self.source.advice.get(status):
            reason += f"; {advice}"
        self.sleep(pause, reason if asked else None)
        return True

    def wait_or_give_up(self, error: Exception, name: str) -> None:
        """Pause after a failure to fetch the file `name`, or raise GaveUp."""
        reply = (error.code, error.headers) if isinstance(error, HTTPError) else (0, None)
        if is_final(error) or not self.wait(*reply):
            cause, cure = explain(self.source, error)
            did = "refused" if reply[0] and is_final(error) else "did not deliver"
            raise GaveUp(f"{self.source.label} {did} {name}: {cause}", cure) from None
