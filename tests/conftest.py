import os
import shutil
from functools import lru_cache
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

BROWSER_FLAGS = ["--disable-quic", "--enable-unsafe-swiftshader"]
BROWSER_TIMEOUT_MS = 120_000


def pytest_addoption(parser):
    parser.addoption("--parity-dir", type=Path, help="directory of parity vectors; write it as --parity-dir=DIR")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep datasets and compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENTALJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_scans():
    """The directory of real scans: iosseg/, other-sources/, field-cases/ and teeth3ds-metadata/."""
    if "DENTALJAX_TEST_SCANS" not in os.environ:
        pytest.skip("real scans cannot be redistributed: set DENTALJAX_TEST_SCANS to a directory of them")
    return Path(os.environ["DENTALJAX_TEST_SCANS"])


@pytest.fixture(scope="module")
def quick_compiles():
    """Disable XLA's optimisations, which take far longer than running a tiny network."""
    import jax

    from dentaljax.scans import synthetic

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "generate_jaw", lru_cache(8)(synthetic.generate_jaw))  # each run scores the same two
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)
        jax.clear_caches()  # or the whole suite's programs would exceed a process's limit of memory maps


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs `chromium` on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def browser_context(browser):
    """A browser profile that fails the tests if a page throws, breaks its security policy or requests another host."""
    context, problems = browser.new_context(viewport={"width": 1100, "height": 640}), []
    context.set_default_timeout(BROWSER_TIMEOUT_MS)
    local_prefixes = ("http://127.0.0.1:", "blob:http://127.0.0.1:", "file:")
    context.on("weberror", lambda error: problems.append(error.error.stack))
    context.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
    context.on("request", lambda request: request.url.startswith(local_prefixes) or problems.append(request.url))
    yield context
    assert not problems


@pytest.fixture
def page(browser_context):
    yield browser_context.new_page()
    for page in browser_context.pages:
        page.close()
