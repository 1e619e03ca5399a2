import multiprocessing
import multiprocessing.forkserver
import os
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("hazards.front_ends")


@pytest.fixture(params=["capture", "compile"])
def front_end(request):
    from hazards.front_ends import FrontEnd

    return FrontEnd(request.param)


@pytest.fixture(scope="session")
def processes():
    """Makes processes that have warmed torch up, have no GPU, and have not imported Sirocco."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hazards.warm_torch"])
    path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(path), CUDA_VISIBLE_DEVICES=""):
        multiprocessing.forkserver.ensure_running()
    return context
