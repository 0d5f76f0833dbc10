"""Questions that a unit's user puts to it, beyond its probe, and what follows from the answers."""

from sparkform.agent.protocol import Data, Message
from sparkform.resources.units.records import Version


class SmokeResult(Data):
    # What its owner asked for and did not get.
    failure: str | None = None
    # What is wrong with its answers to sparkform's own questions.
    doubt: str | None = None
    # Why it could not be judged.
    unheard: str | None = None

    @property
    def objection(self) -> str | None:
        """Why it may not be kept. Only a version that was seen to make sense is."""
        if cause := not self.failure and (self.doubt or self.unheard):
            return f"{cause}; if the model is sound, give it questions of your own with `expect`"
        return self.failure


class SmokeTest(Message):
    def take(self, version: Version) -> SmokeResult:
        raise NotImplementedError
