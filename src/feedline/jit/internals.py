"""Which of Numba's private parts are in use. Without one, feedline is slower and no less right.

A part is trusted once `self_test.py` has seen a small kernel work with it.
"""

ARRAYS, CALLBACKS, UNCOUNTED, HELPERS, CONSTANTS, CACHE = PARTS = (
    "the layout of arrays",
    "the calling convention",
    "the switch for reference counts",
    "the compiler's pipeline",
    "the typing of calls",
    "the disk cache",
)

trusted: set[str] = set()
