import random

import pytest

from tests.fuzz.fuzzers import FUZZERS


@pytest.mark.parametrize("name", FUZZERS)
def test_mutated_input_is_read_right_or_refused(name, tmp_path):
    fuzzer, count, _ = FUZZERS[name]
    outcomes = fuzzer(random.Random(0), count, tmp_path)
    assert min(outcomes["read"], outcomes["refused"]) > 0
