# SPDX-License-Identifier: MIT
"""Each name that the migration import redirects."""

import copy
import importlib
import io
import pickle
import threading
import warnings
from operator import attrgetter

import pytest
import torch
from support import assert_same

from torch_npu._migration.names import translate_backend

REAL_CUDA = torch._C.device("cuda", 1)
SECOND = torch._C.device("npu", 1)
DEVICES = ["cuda:1", 1, REAL_CUDA]


@pytest.fixture(scope="module", autouse=True)
def _migrate():
    with warnings.catch_warnings(action="error"):
        importlib.import_module("torch_npu.contrib.transfer_to_npu")


LIKE = torch.ones(2, 3)
FACTORIES = {
    "arange": (5,),
    "as_tensor": ([1, 2],),
    "asarray": ([1, 2],),
    "bartlett_window": (6,),
    "blackman_window": (6,),
    "eye": (3,),
    "full": ((2,), 7),
    "full_like": (LIKE, 7),
    "hamming_window": (6,),
    "hann_window": (6,),
    "kaiser_window": (6,),
    "linspace": (0, 1, 5),
    "logspace": (0, 2, 5),
    "ones": (2,),
    "ones_like": (LIKE,),
    "range": (0, 3),
    "scalar_tensor": (4,),
    "tensor": ([1.5],),
    "tril_indices": (3, 3),
    "triu_indices": (3, 3),
    "zeros": (2,),
    "zeros_like": (LIKE,),
}
UNPREDICTABLE = {
    "empty": (2,),
    "empty_like": (LIKE,),
    "empty_strided": ((2, 3), (1, 2)),
    "normal": (0, 1, (4,)),
    "rand": (2,),
    "rand_like": (LIKE,),
    "randint": (9, (2,)),
    "randint_like": (LIKE, 9),
    "randn": (2,),
    "randn_like": (LIKE,),
    "randperm": (5,),
}
METHODS = {
    "new_empty": ((2,),),
    "new_empty_strided": ((2,), (2,)),
    "new_full": ((2,), 3),
    "new_ones": ((2,),),
    "new_tensor": ([1, 2],),
    "new_zeros": ((2,),),
    "to": (),
    "cuda": (),
}


@pytest.mark.filterwarnings("ignore:torch.range")
@pytest.mark.parametrize("name", FACTORIES | UNPREDICTABLE)
def test_factories(name):
    arguments = (FACTORIES | UNPREDICTABLE)[name]
    expected = getattr(torch, name)(*arguments)
    for device in DEVICES:
        actual = getattr(torch, name)(*arguments, device=device)
        assert (actual.device, actual.shape, actual.dtype) == (
            SECOND,
            expected.shape,
            expected.dtype,
        )
        if name in FACTORIES:
            assert_same(actual, expected)


@pytest.mark.parametrize("name", METHODS)
def test_tensor_methods(name):
    for device in DEVICES:
        actual = getattr(LIKE, name)(*METHODS[name], device=device)
        assert actual.device == SECOND and actual.is_cuda
    assert not LIKE.is_cuda


def test_host_memory_can_be_read_onto_the_device(tmp_path):
    (tmp_path / "cuda").write_bytes(bytes([1, 2, 3]))
    options = {"dtype": torch.uint8, "device": "cuda"}
    expected = torch.tensor([1, 2, 3], dtype=torch.uint8)
    assert_same(torch.frombuffer(bytearray([1, 2, 3]), **options), expected)
    assert_same(torch.from_file(str(tmp_path / "cuda"), size=3, **options), expected)


@pytest.mark.filterwarnings("ignore")
def test_pinning():
    assert torch._pin_memory(LIKE, "cuda").is_pinned("cuda") and LIKE.pin_memory("cuda").is_pinned()
    loader = torch.utils.data.DataLoader(LIKE, pin_memory=True, pin_memory_device="cuda")
    assert all(batch.is_pinned() for batch in loader)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "create",
    [
        lambda **on: torch._empty_affine_quantized([2], dtype=torch.quint8, **on),
        lambda **on: torch._empty_per_channel_affine_quantized(
            [2], scales=torch.ones(2), zero_points=torch.zeros(2), axis=0, dtype=torch.quint8, **on
        ),
        lambda **on: torch.empty_quantized(
            [2], torch.quantize_per_tensor(LIKE, 1, 0, torch.quint8), **on
        ),
        lambda **on: torch._cudnn_init_dropout_state(0.5, True, 1, dtype=torch.uint8, **on),
    ],
)
def test_what_the_npu_lacks_says_so(create):
    with pytest.raises(NotImplementedError, match="not supported on npu"):
        create(device="cuda")


@pytest.mark.filterwarnings("ignore")
def test_sparse_tensors():
    assert torch.sparse_coo_tensor([[0]], [1.0], (2,), device="cuda").is_npu
    assert torch.sparse_csr_tensor([0, 1], [0], [1.0], (1, 1), device="cuda").is_npu


@pytest.mark.parametrize("device", DEVICES)
def test_modules(device):
    def layer():
        return torch.nn.Linear(2, 2)

    for module in (
        layer().to(device),
        layer().to(device=device, dtype=torch.half),
        layer().cuda(device),
        layer().to_empty(device=device),
        torch.nn.Linear(2, 2, device=device),
    ):
        assert module.weight.device == SECOND


def test_torch_device():
    for device in (
        torch.device("cuda:1"),
        torch.device("cuda", 1),
        torch.device(type="cuda", index=1),
    ):
        assert device == SECOND == pickle.loads(pickle.dumps(device)) == copy.deepcopy(device)
        assert isinstance(device, torch.device) and isinstance(device, torch.device | str)
    assert isinstance(LIKE.device, torch.device) and not isinstance("cuda", torch.device)
    with torch.device("cuda:1"):
        assert torch.ones(1).device == SECOND


@pytest.mark.parametrize("text", ["cuda_graphs", "mycuda", "cuda:x", "cuda:", "/cuda:0"])
def test_a_string_that_merely_contains_cuda_stays(text):
    with pytest.raises(RuntimeError) as raised:
        torch.ones(1, device=text)
    assert text in str(raised.value)


def test_importing_twice_is_harmless():
    before = torch.ones, torch.device
    importlib.reload(importlib.import_module("torch_npu.contrib.transfer_to_npu"))
    assert (torch.ones, torch.device) == before
    assert pickle.loads(pickle.dumps(torch.ones)) is torch.ones


def test_other_threads_are_covered():
    results = []
    thread = threading.Thread(target=lambda: results.append(torch.ones(1, device="cuda")))
    thread.start()
    thread.join()
    assert results[0].is_npu


def test_generators():
    generator = torch.Generator("cuda").manual_seed(4)
    assert isinstance(generator, torch.Generator) and isinstance(
        torch.default_generator, torch.Generator
    )
    torch.cuda.manual_seed(4)
    assert torch.cuda.default_generators[0].initial_seed() == 4
    with torch.random.fork_rng(devices=[0]):
        own = torch.rand(3, device="cuda", generator=generator)
        assert torch.equal(own, torch.rand(3, device="cuda"))
    assert torch.equal(own, torch.rand(3, device="cuda"))
    assert torch.Generator(device="cuda:1").device == SECOND


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
def test_defaults():
    try:
        torch.set_default_device("cuda:1")
        assert torch.nn.Linear(1, 1).weight.device == torch.arange(2).device == SECOND
        torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        assert torch.ones(1).type() == "torch.npu.DoubleTensor"
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")
    assert torch.ones(1).type() == "torch.FloatTensor"


@pytest.mark.parametrize(
    "kind", ["Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Bool", "Char", "Byte"]
)
def test_typed_tensors(kind):
    cls = getattr(torch.cuda, f"{kind}Tensor")
    expected = getattr(torch, f"{kind}Tensor")([1, 0])
    for actual in (cls([1, 0]), expected.type(cls), expected.type(f"torch.cuda.{kind}Tensor")):
        assert isinstance(actual, cls)
        assert_same(actual, expected)


REDIRECTED = """
    get_device_properties get_device_name get_device_capability list_gpu_processes set_device
    synchronize mem_get_info memory_stats memory_summary memory_allocated max_memory_allocated
    reset_max_memory_allocated memory_reserved max_memory_reserved reset_max_memory_cached
    is_bf16_supported StreamContext init _lazy_call _lazy_init _tls _initialization_lock
    _queued_calls _is_in_bad_fork _LazySeedTracker LazyProperty _lazy_seed_tracker
    is_current_stream_capturing memory_snapshot ipc_collect utilization graph Stream Event
    current_blas_handle device device_of nvtx.range_push nvtx.range_pop nvtx.range_start
    nvtx.range_end nvtx.mark nvtx.range comm.scatter memory.empty_cache random.seed
"""


@pytest.mark.parametrize("name", REDIRECTED.split())
def test_torch_cuda_is_torch_npu(name):
    assert attrgetter(name)(torch.cuda) is attrgetter(name)(torch.npu)


@pytest.mark.parametrize("device", DEVICES)
def test_torch_cuda_takes_cudas_device_names(device):
    assert torch.cuda.get_device_properties(device) == torch.npu.get_device_properties(1)
    with torch.cuda.device(device):
        assert LIKE.cuda().device == torch.cuda.Stream().device == SECOND
    assert torch.cuda.current_stream(device).cuda_stream == torch.npu.default_stream(1).npu_stream


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_autocast_and_scaler():
    x = torch.ones(2, 2, device="cuda")
    assert not torch.cuda.amp.common.amp_definitely_not_available()
    with torch.autocast("cuda", torch.bfloat16):
        assert (x @ x).dtype == torch.get_autocast_gpu_dtype() == torch.get_autocast_dtype("cuda")
        assert (x @ x).dtype == torch.bfloat16
        assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
        with torch.amp.autocast(device_type="cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
    for scaler in (
        torch.amp.GradScaler(),
        torch.amp.GradScaler("cuda"),
        torch.cuda.amp.GradScaler(),
    ):
        assert scaler.scale(x.sum()).item() == 4 * 2**16


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("older", [False, True])
def test_custom_functions_under_autocast(older):
    options = {} if older else {"device_type": "cuda"}
    decorate = (torch.cuda.amp if older else torch.amp).custom_fwd(
        cast_inputs=torch.float32, **options
    )

    class Product(torch.autograd.Function):
        forward = staticmethod(decorate(lambda context, x: x @ x))

    with torch.autocast("cuda"):
        assert Product.apply(torch.ones(2, 2).cuda().half()).dtype == torch.float32


def saved_on(location, monkeypatch):
    file = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: location)
        torch.save(LIKE, file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("location", ["cuda:1", "npu:1"])
@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, "npu:1"),
        ("cuda", "npu:0"),
        ("cpu", "cpu"),
        (torch._C.device("cuda", 0), "npu:0"),
        ({"cuda:1": "cuda:0"}, "npu:0"),
        (lambda storage, _: storage.cuda(0), "npu:0"),
    ],
)
def test_checkpoints(location, map_location, expected, monkeypatch):
    loaded = torch.load(saved_on(location, monkeypatch), map_location)
    assert str(loaded.device) == expected and torch.equal(loaded.cpu(), LIKE)


def test_cuda_graphs():
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        x += 1
    graph.replay()
    graph.replay()
    assert x.tolist() == [2, 2]


def offset(size: int, device: torch.device):
    return torch.ones(size, device=device) + torch.ones(size, device="cuda")


class Scripted(torch.nn.Module):
    def forward(self, x, label: str = "cuda"):
        y = x.cuda() + x.to("cuda:0")
        if y.is_cuda and not x.is_cuda:
            y = y + offset(2, torch.device("cuda"))
        return y, label


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    module = torch.jit.script(Scripted())
    assert isinstance(module, torch.jit.ScriptModule)
    file = io.BytesIO()
    torch.jit.save(module, file)
    for each in (module, module, module, torch.jit.load(io.BytesIO(file.getvalue()), "cuda")):
        result, label = each(torch.ones(2))
        assert_same(result, torch.full((2,), 4.0))
        assert label == "cuda"
    assert torch.jit.script(offset)(1, torch.device("cuda")).tolist() == [2]


def test_the_profilers_cuda_activity():
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        torch.ones(64, 64, device="cuda").tanh()
        torch.cuda.synchronize()
    assert profile.use_device == "npu"
    assert "aten::tanh" in profile.key_averages().table(sort_by="cuda_time_total")


def test_data_parallel():
    reference = torch.nn.Linear(3, 2)
    model = torch.nn.DataParallel(copy.deepcopy(reference).cuda(), ["cuda:0", "cuda:1"])
    x = torch.randn(6, 3)
    reference(x).square().sum().backward()
    model(x.cuda()).square().sum().backward()
    assert_same(model.module.weight.grad, reference.weight.grad)


def test_forbidding_tf32_forbids_hf32():
    for value in (False, True):
        torch.backends.cudnn.allow_tf32 = value
        assert torch.npu.aclnn.allow_hf32 is value


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("nccl", "hccl"),
        ("NCCL", "hccl"),
        ("cpu:gloo,cuda:nccl", "cpu:gloo,npu:hccl"),
        ("GLOO", "GLOO"),
        ("my_nccl", "my_nccl"),
        (None, None),
    ],
)
def test_backend_names(given, expected):
    assert translate_backend(given) == expected
