# SPDX-License-Identifier: MIT
"""The stages from Triton's IR to a module's image."""

import dataclasses
import functools
import hashlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from triton import knobs
from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget, Language

# The architecture is the version of the bytecode. Programs size their blocks by the warp's size.
TARGET = GPUTarget("npu", 1, 32)


@dataclasses.dataclass(frozen=True)
class NPUOptions:
    debug: bool = False
    sanitize_overflow: bool = True
    enable_fp_fusion: bool = True
    npu_optimize: bool = True
    ir_override: str | None = None
    instrumentation_mode: str = ""
    launch_cooperative_grid: bool = False  # an instance may always wait for another

    # These tune a GPU's code, and cannot change a result. The last three are AMD's.
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    maxnreg: int | None = None
    launch_pdl: bool = False
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1

    # What Triton's front end asks of a back end.
    backend_name: str = TARGET.backend
    arch: str = f"npu{TARGET.arch}"
    warp_size: int = TARGET.warp_size
    extern_libs: Any = ()  # libdevice is built in, and a call into another library is refused
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0

    def __post_init__(self) -> None:
        # As a GPU's back end does, so that the mistake shows here too.
        if self.num_warps < 1 or self.num_warps.bit_count() != 1:
            raise AssertionError(f"num_warps must be a power of 2, not {self.num_warps}")
        if self.instrumentation_mode:
            raise ValueError(f"the npu has no instrumentation mode {self.instrumentation_mode!r}")

    def hash(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


@functools.cache
def _hash_compiler() -> str:
    from torch_npu import _C

    digest = hashlib.sha256(_C.library_version().encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _simplify(module: Any, metadata: dict[str, Any]) -> Any:
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    passes.common.add_inliner(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.common.add_cse(manager)
    passes.common.add_licm(manager)
    passes.common.add_symbol_dce(manager)
    passes.ttir.add_loop_unroll(manager)
    manager.run(module, "make_ttir")
    return module


def _assemble(text: str, metadata: dict[str, Any]) -> bytes:
    from torch_npu import _C
    from triton_npu.errors import LimitError

    try:
        image = _C.assemble_module(text)
    except OverflowError as error:
        raise LimitError(str(error)) from None
    # Programs divide by this.
    metadata["shared"] = max(_C.Module(image).tile_bytes, 1)
    return image


class NPUBackend(BaseBackend):
    binary_ext = "npubin"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == TARGET.backend)

    def hash(self) -> str:
        """Part of the disk cache's key. An image names its source files, so they belong in it."""
        from triton.compiler import ASTSource

        from triton_npu.sources import locations

        # Triton's own part has no paths, and it shows a back end no kernel before it has looked in
        # the cache. The kernel is an argument of the caller, get_cache_key(src, ...).
        source = sys._getframe(1).f_locals.get("src")
        if not isinstance(source, ASTSource):
            return _hash_compiler()
        return f"{_hash_compiler()}-{locations(source)}"

    def parse_options(self, options: dict[str, Any]) -> NPUOptions:
        """`options` also holds the kernel's own keyword arguments."""
        names = (field.name for field in dataclasses.fields(NPUOptions))
        given = {name: options[name] for name in names if options.get(name) is not None}
        return NPUOptions(**{"enable_fp_fusion": knobs.language.default_fp_fusion, **given})

    def add_stages(self, stages: dict[str, Any], options: NPUOptions, language: Language) -> None:
        from triton_npu.errors import UnsupportedError
        from triton_npu.translate import translate

        if language != Language.TRITON:
            raise UnsupportedError("the npu cannot run Gluon, which describes a GPU's hardware")
        stages["ttir"] = _simplify
        stages["npuasm"] = functools.partial(translate, options=options)
        stages[self.binary_ext] = _assemble

    def load_dialects(self, context: Any) -> None:
        """Triton's own are all that it needs."""

    def get_codegen_implementation(self, options: NPUOptions) -> dict[str, Any]:
        return {"min_dot_size": lambda a, b: (1, 1, 1)}

    def get_module_map(self) -> dict[str, ModuleType]:
        """CUDA's module only names its functions, so kernels may also import it themselves."""
        from triton.language.extra.cuda import libdevice

        return {"triton.language.extra.libdevice": libdevice}

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()
