"""Shares what XLA has compiled between the processes of a review, and MLIR contexts between programs.

Compiling is most of a small test's time, and a program for one device is the same at every count. JAX's own
cache is the project's to configure, and its keys hold the count.
"""

import copy
import hashlib
import sys
import threading
from contextlib import suppress
from typing import Any

from ...store import Store
from . import private

# A program with this call holds the address of a Python object.
_BOUND_TO_PROCESS = "CustomSPMDPartitioning"
# A context keeps the constants of all its programs.
PROGRAMS_PER_CONTEXT = 100


def share_contexts() -> None:
    """JAX makes an MLIR context for each program, which takes longer than to lower a small one."""
    own = threading.local()

    def creating(create: Any, *args: Any, **kwargs: Any) -> Any:
        if args[1:] or kwargs.get("context") or _is_within("lower"):
            return create(*args, **kwargs)
        if not getattr(own, "left", 0):
            own.context, own.left = private.MAKE_IR_CONTEXT(), PROGRAMS_PER_CONTEXT
        own.left -= 1
        return create(*args, **{**kwargs, "context": own.context})

    if not private.MAKE_IR_CONTEXT.is_missing:
        private.MODULE_CONTEXT.around(creating)


def share_programs(store: Store) -> None:
    @private.COMPILE.around
    def compiling(compile_: Any, *args: Any, **kwargs: Any) -> Any:
        key = None
        # These are JAX's internals. Whatever does not fit is compiled as usual.
        with suppress(Exception):
            backend, module, devices, options, callbacks = args
            if not callbacks and not kwargs and backend.platform == "cpu" and not _is_within("compile"):
                key = _key(module, devices, options)
            if key and (saved := store.read(key)):
                return backend.deserialize_executable(saved, devices, options)
        program = compile_(*args, **kwargs)
        if key:
            with suppress(Exception):
                store.write(key, backend.serialize_executable(program))
        return program


def _key(module: Any, devices: Any, options: Any) -> str | None:
    text = module.operation.get_asm(enable_debug_info=False)
    if _BOUND_TO_PROCESS in text:
        return None
    # The options hold all of XLA's flags.
    options = copy.deepcopy(options)
    options.executable_build_options.debug_options.xla_force_host_platform_device_count = 0
    where = str([device.id for device in devices])
    return hashlib.sha256((where + text).encode() + options.SerializeAsString()).hexdigest()


def _is_within(stage: str) -> bool:
    """Whether `lower()` or `compile()` asks for it, whose caller could see what is shared."""
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == stage and frame.f_globals.get("__name__") == private.STAGES):
        frame = frame.f_back
    return bool(frame)
