# SPDX-License-Identifier: MIT
"""Holds the manual's account of torch.cuda against PyTorch."""

import ast
import collections
import importlib
import inspect
import pkgutil
import re
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from support import ROOT

from torch_npu._migration import unsupported

TORCH = Path(torch.__file__).parent
MODULES = [each.name for each in pkgutil.iter_modules(torch.cuda.__path__) if each.name[0] != "_"]


@pytest.fixture(scope="module", autouse=True)
def _migrate():
    importlib.import_module("torch_npu.contrib.transfer_to_npu")


def read_page():
    """Each section's names, with what the page says of them."""
    sections = collections.defaultdict(dict)
    for line in (ROOT / "Documentation/reference/torch-cuda.md").read_text().splitlines():
        if line.startswith("## "):
            section = sections[line.removeprefix("## ")]
        elif line.startswith("| `"):
            _, names, text, _ = line.split("|")
            section.update(dict.fromkeys(re.findall(r"`(.+?)`", names), text.strip()))
    return sections.values()


OWN_WAY, PROPERTIES, REFUSED, _ = read_page()


for_the_pages_version = pytest.mark.skipif(
    not torch.__version__.startswith("2.14."), reason="the page accounts for PyTorch 2.14"
)


def find(path):
    return attrgetter(path)(torch.cuda)


def expand(path):
    module, _, name = path.rpartition(".")
    if name != "*":
        return [path]
    return [f"{module}.{each}" for each in unsupported.public_names(find(module))]


def definitions(file):
    """PyTorch's own classes and functions, whatever has taken their places."""
    return {node.name: node for node in ast.parse(file.read_text()).body if hasattr(node, "name")}


@for_the_pages_version
def test_every_public_name_is_the_npus_or_is_listed():
    modules = [torch.cuda, *(importlib.import_module(f"torch.cuda.{name}") for name in MODULES)]
    listed = [find(each) for path in OWN_WAY | REFUSED for each in expand(path)]
    ours = [
        value
        for module in (torch.npu, torch.npu.comm, torch.npu.graphs, torch.npu.nvtx)
        for value in vars(module).values()
    ]
    known = {*map(id, listed + ours + modules)}
    assert torch.cuda.default_generators == torch.npu.default_generators
    assert not [
        f"{module.__name__}.{name}"
        for module in modules
        for name in unsupported.public_names(module)
        if name != "default_generators" and id(getattr(module, name)) not in known
    ]


@pytest.mark.parametrize("module", ["__init__", "graphs", "memory", "nvtx", "random", "streams"])
@for_the_pages_version
def test_no_method_or_parameter_is_missing(module):
    owner = torch.cuda if module == "__init__" else find(module)
    missing = []

    def compare(path, node, ours):
        if inspect.isfunction(ours) or inspect.isclass(ours):
            has = inspect.signature(ours).parameters
            wanted = {each.arg for each in node.args.args + node.args.kwonlyargs}
            if "kwargs" not in has:
                missing.extend(f"{path}({name})" for name in wanted - {"self", "cls", *has})

    def compare_class(path, node, ours):
        for member in node.body:
            name = getattr(member, "name", "_")
            if name in ("__init__", "__new__"):
                compare(path, member, ours)
            elif name[0] != "_" and not hasattr(ours, name):
                missing.append(f"{path}.{name}")
            elif name[0] != "_":
                compare(f"{path}.{name}", member, getattr(ours, name))

    for name, node in definitions(TORCH / "cuda" / f"{module}.py").items():
        value = getattr(owner, name, None)
        is_ours = getattr(value, "__module__", "").startswith("torch_npu.npu")
        if is_ours and name[0] != "_":
            (compare_class if isinstance(node, ast.ClassDef) else compare)(name, node, value)
    # test_a_graph_by_cudas_keyword() covers this one.
    assert set(missing) <= {"graph(cuda_graph)"}


@for_the_pages_version
def test_every_property_is_there_or_is_listed():
    stub = (TORCH / "_C/__init__.pyi").read_text().partition("class _CudaDeviceProperties:\n")[2]
    wanted = set(re.findall(r"(\w+):", stub.partition("\n\n")[0]))
    properties = torch.cuda.get_device_properties(0)
    assert len(wanted) > 10 and all(hasattr(properties, name) for name in PROPERTIES)
    assert all(f"_CudaDeviceProperties.{name}" in REFUSED for name in wanted - set(PROPERTIES))
    assert (properties.warp_size, properties.pci_bus_id) == (32, 0)


@pytest.mark.parametrize("path", REFUSED)
def test_what_is_refused_gives_the_pages_reason(path):
    for each in expand(path):
        value = find(each)
        with pytest.raises(NotImplementedError) as raised:
            value.fget(None) if isinstance(value, property) else value()
        reason = REFUSED[path].replace("`", "").removesuffix(".")
        expected = f"torch.cuda.{each} is not supported on npu: {reason}"
        assert str(raised.value).lower() == expected.lower()


def test_the_page_lists_all_that_is_refused():
    assert set(" ".join(unsupported.REASONS.values()).split()) == set(REFUSED)


def test_the_queries():
    cuda = torch.cuda
    assert cuda.is_tf32_supported() and cuda.has_half and cuda.nccl.version() >= (2, 10)
    assert bool(cuda.get_arch_list()) == bool(cuda.get_gencode_flags()) == bool(torch.version.cuda)
    assert not cuda.gds.is_available() and not cuda.graph_annotations.is_available()
    with cuda.graph_annotations.mark_kernels("region"):
        assert not cuda.graph_annotations.get_kernel_annotations()


def test_the_runtime():
    runtime, x = torch.cuda.cudart(), torch.ones(100)
    torch.cuda.check_error(runtime.cudaHostRegister(x.data_ptr(), x.nbytes, 1))
    assert x.is_pinned() and x.cuda(non_blocking=True).sum() == 100
    assert runtime.cudaHostUnregister(x.data_ptr()) == 0 and not x.is_pinned()
    assert runtime.cudaMemGetInfo(1) == torch.npu.mem_get_info(1)
    with pytest.raises(torch.cuda.CudaError, match=r"unknown error \(2\)"):
        torch.cuda.check_error(2)


def test_the_profiler_leaves_marks(monkeypatch):
    marks = []
    monkeypatch.setattr(torch.npu.nvtx, "mark", marks.append)
    with torch.cuda.profiler.profile():
        assert marks == ["cudaProfilerStart"]
    assert marks[1:] == ["cudaProfilerStop"]


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_typed_storages():
    for cls in (
        torch.cuda.ComplexDoubleStorage,
        torch.cuda.ComplexFloatStorage,
        torch.cuda.IntStorage,
    ):
        storage = cls(2)
        assert (storage.is_cuda, storage.dtype, len(storage)) == (True, cls.dtype, 2)


def test_a_graph_by_cudas_keyword():
    x, graph, pool = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with torch.cuda.graph(cuda_graph=graph, pool=pool):
        y = x + 1
    graph.replay()
    assert y.item() == 1 and graph.pools() == [pool.id]


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.cuda.MemPool(object()),
        lambda: torch.cuda.Event(external=True),
        lambda: torch.cuda.graph(torch.cuda.CUDAGraph(), enable_annotations=True),
        lambda: torch.cuda.CUDAGraph().capture_begin(check_input_liveness=True),
        lambda: torch.cuda.memory._record_memory_history(record_pinned_host_memory=True),
    ],
)
def test_arguments_that_are_refused(call):
    with pytest.raises(NotImplementedError, match="not supported on npu"):
        call()
