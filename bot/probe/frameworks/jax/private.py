"""All that ranksweep uses of JAX beyond its public API."""

from ...protocol import Capability
from ..symbols import Symbol

# The count is passed to the client. `jax_num_cpu_devices` is public, but JAX would then refuse a project
# that repeats its own pin.
MAKE_CPU_CLIENT = Symbol(Capability.COUNT, "jaxlib.xla_client:make_cpu_client")
START_BACKENDS = Symbol(Capability.COUNT, "jax._src.xla_bridge:backends")
# Empty until the backends start. Every public query would start them.
STARTED_BACKENDS = Symbol(Capability.COUNT, "jax._src.xla_bridge:_backends")

# Every answer about the devices comes from the client, but one function remembers its own.
CLIENT = Symbol(Capability.COUNT_QUERIES, "jaxlib.xla_client:Client")
CLIENT_ALL_DEVICES = Symbol(None, "jaxlib.xla_client:Client._get_all_devices")
LOCAL_DEVICES = Symbol(Capability.COUNT_QUERIES, "jax._src.xla_bridge:local_devices")

TRACE_STATE_CLEAN = Symbol(Capability.VALUES, "jax._src.core:trace_state_clean")
AXIS_ENV = Symbol(Capability.VALUES, "jax._src.core:get_axis_env")
# The meshes of `with mesh:`, which is deprecated, and of `set_mesh`.
ENTERED_MESHES = Symbol(None, "jax._src.mesh:thread_resources")
ABSTRACT_MESH = Symbol(Capability.VALUES, "jax._src.mesh:get_abstract_mesh")

MAKE_GLOO = Symbol(None, "jaxlib._jax:make_gloo_tcp_collectives")
# Every array of a host that becomes part of a global one passes through it, as an argument of `jit` too.
PUT_SHARDS = Symbol(None, "jax._src.interpreters.pxla:batched_device_put")
MODULE_CONTEXT = Symbol(None, "jax._src.interpreters.mlir:ModuleContext.__init__")
MAKE_IR_CONTEXT = Symbol(None, "jax._src.interpreters.mlir:make_ir_context")
COMPILE = Symbol(None, "jax._src.compiler:backend_compile_and_load")

# Modules, to tell whose frame is on the stack.
INTERNALS, CACHES, STAGES = "jax._src", "jax._src.util", "jax._src.stages"
PMAP, LAX, PMAP_AXIS = "jax._src.pmap", "jax._src.lax.lax", "_internal_pmap_axis_name"
API_WRAPPER = "jax._src.traceback_util"
LOWERING, REPLICAS = "jax._src.interpreters.pxla", "nreps"
# All of Optax's optimizers apply their learning rate by two of its functions.
OPTAX_TRANSFORMS = "optax._src.transform"
# Optax itself may be half imported when our hooks go in, if it is what imports JAX.
OPTAX_ACCUMULATION = "optax.transforms._accumulation"
