"""What an error of obstore's tells. Most of it is only in its text, which is never shown.

The text may hold a signed query, or the keys that a server echoes. Its wording is not promised
either, so a failure that is not recognised is tried again, as an outage is.
"""

import os
import re
from dataclasses import dataclass, field

from feedline.core.errors import StorageError
from feedline.storage import retries
from feedline.storage.redirects import refusal_in
from feedline.storage.retries import RequestError

_STATUSES = {"FileNotFoundError": 404, "PermissionDeniedError": 403, "UnauthenticatedError": 401}
_PASSING = {
    r"timed ?out": retries.STALLS,
    r"response body|IncompleteBody|kind: Decode": retries.CUT,
    r"error sending|connect": retries.UNREACHABLE,
}
_NO_CREDENTIALS = r"(?i)External \w+ credential provider|token request|token response|TokenRequest"
_AWS_SERVICES = r"//[^/]+/latest/(api/token|meta-data/)|//169\.254\.170\.2/|[?&]Action=AssumeRole"
_WRONG_KEYS = "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "AuthenticationFailed"


@dataclass(frozen=True)
class Symptom:
    """One failure. `otherwise` is the error for it if it has no status."""

    otherwise: RequestError
    status: int | None
    url: str | None = field(repr=False)
    """What was asked for, without any query."""
    region: str | None
    lacks_credentials: bool
    """Whether it was the request for credentials that failed."""
    has_expired: bool
    has_wrong_keys: bool
    is_elsewhere: bool
    may_lack_ranges: bool


def symptom_of(error: Exception, key: str) -> Symptom:
    """Read the error of a request for `key`."""
    text, name = str(error), type(error).__name__
    asked = re.search(r"Error performing \w+ (https?://[^\s?]+)\S*", text)
    # A key may hold any words, so it is taken out, with the URLs.
    words = re.sub(r"\w+://\S+", "", text)
    words = re.sub(rf'(?<=location ){re.escape(key)}|"{re.escape(key)}"', "", words)
    told = re.search(r"status code: (\d{3})", words)
    status = int(told[1]) if told else _STATUSES.get(name)
    passing = (cause for sign, cause in _PASSING.items() if re.search(sign, words, re.IGNORECASE))
    cause = next(passing, None)
    if redirected := refusal_in(words):
        otherwise = redirected
    elif "InvalidCertificate" in words:
        otherwise = retries.bad_certificate()
    elif cause or name == "GenericError":
        otherwise = retries.outage(cause or "its reply is not understood")
    else:
        otherwise = RequestError(StorageError, name, "Check the URL, and any file to be uploaded.")
    code = found[1] if (found := re.search(r"<Code>(\w+)<", words)) else ""
    region = re.search(r"<Region>([\w-]+)<", words)
    moved = "redirect without LOCATION" in words or code == "IllegalLocationConstraintException"
    lacks = bool(re.search(_NO_CREDENTIALS, words) or (asked and _is_aws_service(asked[0])))
    says_expired = status in (401, 403) and re.search(r"(?i) expired\b|signed expiry", words)
    return Symptom(
        otherwise,
        status,
        asked[1] if asked else None,
        region[1] if region else None,
        lacks_credentials=lacks,
        has_expired=code in ("ExpiredToken", "TokenRefreshRequired") or bool(says_expired),
        has_wrong_keys=code in _WRONG_KEYS,
        is_elsewhere=moved or (code == "AuthorizationHeaderMalformed" and bool(region)),
        may_lack_ranges=status == 416 or not (status or cause or lacks or moved),
    )


def _is_aws_service(url: str) -> bool:
    """obstore's errors for Amazon's services of credentials differ from a bucket's by URL alone."""
    container = os.environ.get("AWS_CONTAINER_CREDENTIALS_FULL_URI")
    return url == container or bool(re.search(_AWS_SERVICES, url))
