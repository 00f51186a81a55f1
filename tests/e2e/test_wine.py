"""Runs the tests in `portable/` with a Windows Python under Wine."""

import shutil

import pytest

from tests.support.environment import require_dependency
from tests.support.wine import WINDOWS_PYTHON, convert_to_wine_path, create_wine_environment


@pytest.mark.timeout(1800)
def test_portable_tests_pass_under_wine(model_cache_directory):
    is_installed = shutil.which("wine") and WINDOWS_PYTHON.is_file()
    require_dependency(is_installed, "Wine or the Windows Python is not installed. Run .ci/wine.")
    pytest_arguments = ("-o", "addopts=-ra", "--timeout=400", "tests/e2e/portable")
    variables = {"HF_HUB_CACHE": convert_to_wine_path(model_cache_directory), "HF_HUB_OFFLINE": "1", "CI": "true"}

    with create_wine_environment() as wine:
        print(wine.run_python("-m", "pytest", *pytest_arguments, **variables))
