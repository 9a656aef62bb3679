import gc
import logging
import os
import shutil
import signal
import sys

import pytest
import torch
from hypothesis import settings

from stepgraph.components.files import cache_folder
from tests.support import TINY

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported
os.environ.setdefault("HF_HUB_OFFLINE_BEFORE_TESTS", os.environ.get("HF_HUB_OFFLINE", "0"))
os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_folder()))  # so that a test with another home compiles nothing
torch.set_num_threads(1)  # the tensors are tiny, and the tests run in parallel
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-pdl", action="store_true", help="launch the fused kernels as a card before Hopper does")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored
    if config.getoption("--no-pdl"):
        from stepgraph.components.kernels.fused.kernels import FusedKernels

        make = FusedKernels.__init__
        FusedKernels.__init__ = lambda kernels, **options: make(kernels, **options | {"pdl": False})


def pytest_collection_modifyitems(config, items):
    """Tests of the published checkpoints download gigabytes, so they run only when `-m` names them."""
    if "published" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("published")])
        items[:] = [item for item in items if not item.get_closest_marker("published")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    gc.freeze()  # each pipeline that closes collects garbage, which takes 0.3 s if that has every library to look at


def pytest_runtest_teardown(item, nextitem):
    if nextitem is None or nextitem.path != item.path:
        gc.unfreeze()
        gc.collect()
    if item.get_closest_marker("gpu") and torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2e9:
        gc.collect()
        torch.cuda.empty_cache()  # other workers share the card


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(scope="session")
def fused(device):
    """The Triton kernels: compiled on a GPU, and interpreted on a machine without one."""
    from stepgraph import TritonKernels

    pytest.importorskip("triton", minversion="3.6" if device.type == "cuda" else "3.8")
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("one process can't both compile and interpret")
    return TritonKernels().select(device, torch.float32)[0]


@pytest.fixture(scope="session")
def hopper():
    """A card that can run the persistent kernel."""
    card = torch.cuda.get_device_properties(0)
    if card.major != 9 or card.multi_processor_count < 128:
        pytest.skip("needs a Hopper card with 128 multiprocessors")
    return torch.device("cuda", 0)


@pytest.fixture
def early_ends(monkeypatch):
    """Lets a piece end before it has read its streamed text, as the tests' sampler has it do, with no retry."""
    monkeypatch.setattr("stepgraph.Prompt.unread_after", lambda prompt, frames: 0)


@pytest.fixture
def checkpoint(tmp_path):
    """A copy of the tiny checkpoint, to damage."""
    return shutil.copytree(TINY, tmp_path / "checkpoint")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and returns its exit status, output and errors."""
    from stepgraph.cli import main as cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    monkeypatch.setattr(logging.root, "handlers", [])  # Hydra installs its own
    level = logging.root.level

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stepgraph", *map(str, arguments)])
        try:
            cli.main()
        except SystemExit as stop:
            return (stop.code, *capsys.readouterr())
        return (0, *capsys.readouterr())

    yield run
    logging.root.setLevel(level)


@pytest.fixture
def logged_out(tmp_path, monkeypatch):
    """W&B with no credentials and no settings of the user's."""
    wandb = pytest.importorskip("wandb")
    for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "WANDB_CONFIG_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name))
    yield wandb
    wandb.teardown()


@pytest.fixture(scope="session")
def yue2(tmp_path_factory):
    """The tiny checkpoint's folder."""
    from tests.songs import unpack_model

    return unpack_model(tmp_path_factory.mktemp("yue2"))


@pytest.fixture(scope="session")
def orpheus(tmp_path_factory):
    """A tiny checkpoint's folder. In it, `snac` has a codec with noise, and `quiet_snac` one without."""
    from tests.token_speech import save_orpheus, save_snac

    folder = save_orpheus(tmp_path_factory.mktemp("orpheus"))
    save_snac(folder / "snac")
    save_snac(folder / "quiet_snac", noise=False)
    return folder
