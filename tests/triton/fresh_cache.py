# SPDX-License-Identifier: MIT
"""Each run compiles its kernels anew, and leaves nothing in the user's cache."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _fresh_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield
