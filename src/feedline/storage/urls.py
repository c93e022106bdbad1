"""How URLs are written. No error here repeats one, since it may hold a secret."""

import re
import urllib.parse

from feedline.core.errors import ArgumentError, printable

SCHEMES = ("s3", "gs", "az", "hf", "https", "http")

_NO_KEYS = "Put credentials in the environment."
# Other revisions with a slash are written with %2F, as huggingface_hub has it.
_REPOSITORY = re.compile(
    r"hf://(?:(datasets|models|spaces)/|(?!(?:buckets|datasets?|models?|spaces?)/))"
    r"([\w.-]+/[\w.-]+)(?:@(refs/(?:convert/[\w.-]+|pr/\d+)|[^/?]+))?(?=/|$)",
    re.ASCII,
)


def split(url: str) -> tuple[str, str, str]:
    """Return a URL's origin, which is safe to show, its path, and what its client needs."""
    scheme, rest = url.split("://", 1)
    if (scheme := scheme.lower()) not in SCHEMES:
        raise ArgumentError(
            f"feedline cannot open {printable(scheme)}:// URLs. Use a path, or one of "
            f"{', '.join(f'{name}://' for name in SCHEMES)}."
        )
    url, is_web = f"{scheme}://{rest}", "http" in scheme
    if scheme == "hf":
        origin = _repository(url)[0]
        path = url[len(origin) + 1 :]
    else:
        place, _, path = (rest.partition("?")[0] if is_web else rest).partition("/")
        origin = f"{scheme}://{place.rpartition('@')[2] if is_web else place}"
        if not re.fullmatch(r"\w+://([\w.-]+|\[[\w:.]+\])(:\d+)?", origin):
            secrets = "In a password, write / as %2F and ? as %3F." if is_web else _NO_KEYS
            raise ArgumentError(f"A URL needs a bucket or a host after {scheme}://. {secrets}")
    if re.search(r"\?[\w-]+=", path):
        raise ArgumentError(f"{printable(origin)} takes no query. {_NO_KEYS}")
    return (origin, decoded(path), url) if is_web else (origin, path, origin)


def decoded(path: str) -> str:
    """Undo percent-encoding, except that of a slash, which would start another folder."""
    return urllib.parse.unquote(re.sub("%(2[Ff]|25(?=2[Ff]))", r"%25\1", path))


def encoded(name: str) -> str:
    """Return the spelling in a URL of a name that `decoded` gave."""
    return re.sub("%25(2[Ff]|252[Ff])", r"%\1", urllib.parse.quote(name, "!$&'()*,:;=@"))


def hub_repository(origin: str) -> tuple[str, str, str]:
    """Return the kind, the name and the revision of the repository in an `hf://` URL."""
    kind, name, revision = _repository(origin).groups()
    return kind or "models", name, urllib.parse.unquote(revision or "main")


def _repository(url: str) -> re.Match[str]:
    if not (match := _REPOSITORY.match(url)):
        raise ArgumentError(
            "A URL on the Hugging Face Hub is hf://datasets/OWNER/NAME/PATH, or "
            "hf://OWNER/NAME/PATH for a model, with any @REVISION after NAME. A token goes in "
            "HF_TOKEN."
        )
    return match
