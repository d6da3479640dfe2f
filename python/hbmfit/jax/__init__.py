"""Fits, estimates and watches JAX functions. It needs JAX 0.6 or later.

Example arguments are trees of arrays or of `jax.ShapeDtypeStruct`. Without `on`, the hardware is
the job's own, with the memory that its devices report. `jax_version` is by default the installed
release.
"""

from .._versions import require_jax

require_jax()

from .._outcomes import DoesNotFitError  # noqa: E402
from ._accumulate import accumulate  # noqa: E402
from ._fit import fit  # noqa: E402
from ._fitted import Fitted  # noqa: E402
from ._lower import estimate, plan  # noqa: E402
from ._mesh import abstract_mesh, make_mesh  # noqa: E402
from ._verify import Verification, verify  # noqa: E402
from ._watch import Group, Watch, watch  # noqa: E402

__all__ = [
    "DoesNotFitError",
    "Fitted",
    "Group",
    "Verification",
    "Watch",
    "abstract_mesh",
    "accumulate",
    "estimate",
    "fit",
    "make_mesh",
    "plan",
    "verify",
    "watch",
]
