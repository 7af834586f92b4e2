"""Each kit passes its language's linter and its own unit tests, and packs."""

import pytest

from harness.kits import BUILD_TIMEOUT, built, run_script


@pytest.mark.timeout(2 * BUILD_TIMEOUT)
@pytest.mark.parametrize("language", ["typescript", "go", "rust", "java"])
def test_its_own_checks_pass(language):
    built(language)
    run_script(language, "check")
