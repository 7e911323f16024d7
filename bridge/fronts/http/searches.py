"""Follows the web searches that the service makes for one response."""

from bridge.fronts.http.completion_request import SearchOffer
from bridge.fronts.http.pieces import Search
from bridge.model.events import Activity, Permission
from bridge.model.failure import Code, failed
from bridge.model.fingerprint import OWN_CALL_PREFIX
from bridge.model.requests import Answer

_NAMES = ("web_search", "exa_search")


class Searches:
    """Counts a response's searches, and knows whether it may answer yet. Its Segment owns it."""

    def __init__(self, offer: SearchOffer | None) -> None:
        self._offer = offer or SearchOffer(max_uses=0)
        self._is_offered = bool(offer)
        self._allowed = 0
        self._refused: set[str] = set()
        self._has_failed = False
        # A search is required, and none has succeeded. Text is then the model's own words.
        self.is_owed = self._offer.required

    def answer(self, asked: Permission) -> Answer:
        if self._offer.max_uses is not None and self._allowed >= self._offer.max_uses:
            self._refused.add(asked.detail)
            return Answer(asked.call, False, "No more searches are allowed in this answer.")
        self._allowed += 1
        return Answer(asked.call, True)

    def ended(self, activity: Activity) -> Search | None:
        """Return the search that this event ends, if it ends one."""
        if not self._is_offered or activity.name not in _NAMES or activity.sources is None:
            return None
        query = str((activity.arguments or {}).get("query", ""))
        # The service may end a search without a word on its outcome.
        if query in self._refused and not activity.sources:
            error: str | None = "max_uses_exceeded"
        else:
            error = "unavailable" if activity.status == "failed" else None
        self._has_failed |= bool(error)
        self.is_owed &= bool(error)
        name = OWN_CALL_PREFIX + activity.call.rpartition("_")[2]
        return Search(name, query, activity.sources, error)

    def require_no_failure(self) -> None:
        """Raises FailureError if the search that is owed was tried. A reminder would not help."""
        if self._has_failed:
            raise failed(Code.UPSTREAM_ERROR, "The service's web search failed. Ask again later.")
