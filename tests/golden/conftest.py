"""Gives each test the recorded cases of its file, from the folder that `--golden` names."""

import json


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        path = metafunc.config.getoption("--golden") / metafunc.module.CASES
        cases = json.loads(path.read_text())["cases"]
        metafunc.parametrize("case", cases, ids=[case["name"] for case in cases])
