"""Autoregressive audio models, as fast as a GPU allows.

The names in `__init__.pyi` are the public API. Modules below this one are internal.
"""

from pathlib import Path

import lazy_loader

_ROOT = Path(__file__).resolve().parent
if not (_ROOT / "components").is_dir():  # in a checkout the subpackages stand beside this folder
    __path__.append(str(_ROOT.parent))

__version__ = "0.1.0"
# Each name is imported with its first use, so that `stepgraph --help` and config errors do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
