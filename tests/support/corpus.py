"""Files that other projects wrote. They are not part of this one, and may be absent."""

import json
import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("FEEDLINE_CORPUS", Path(__file__).parents[3] / "shared/corpus"))
_LISTING = CORPUS / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {}

needs_corpus = pytest.mark.skipif(
    not EXPECTED, reason="the corpus of other projects' files is absent: set FEEDLINE_CORPUS"
)
