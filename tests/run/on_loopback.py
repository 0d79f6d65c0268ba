"""`on_loopback MODULE ARGUMENTS` runs a module with JAX's CPU collectives on 127.0.0.1.

They would listen on the address of the machine's name. jaxlib can be given another, but JAX has no setting for it.
"""

import runpy
import sys
from functools import partial

from jax._src.lib import _jax

if __name__ == "__main__":
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
