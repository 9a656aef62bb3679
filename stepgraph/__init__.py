"""stepgraph runs autoregressive audio models as fast as a GPU allows.

Everything that the command builds from its YAML files is an ordinary object, and none of it needs Hydra. The public API
is the names that `stepgraph` exports, together with `stepgraph.modeling`, `stepgraph.model_tools`, `stepgraph.testing`,
`stepgraph.integrations` and `stepgraph.ray_serve`. All other modules are internal.
"""

from pathlib import Path

import lazy_loader

_ROOT = Path(__file__).resolve().parent
if not (_ROOT / "components").is_dir():  # in a checkout the subpackages stand beside this folder
    __path__.append(str(_ROOT.parent))

__version__ = "0.1.0"
# Each name is imported with its first use, so that `stepgraph --help` and config errors do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
