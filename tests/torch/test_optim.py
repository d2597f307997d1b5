# SPDX-License-Identifier: MIT
"""The fused optimizers, against PyTorch's own or a plain reference, in f64 on the CPU."""

import copy
import gc
import io
import pickle

import optim_references as plain
import pytest
import safetensors.torch
import torch
from support import STALL_NS, assert_same, no_synchronization
from torch.utils._python_dispatch import TorchDispatchMode

import torch_npu
from torch_npu import optim

SHAPES = [(4, 3, 2, 2), (7,), (), (5, 6), (3, 4), (2, 0)]
SCHEDULED = {"lr": 0.01, "warmup": 0.2, "t_total": 45}
CASES = [
    (optim.NpuFusedSGD, torch.optim.SGD, {"lr": 0.01}),
    (optim.NpuFusedSGD, torch.optim.SGD, {"lr": 0.01, "momentum": 0.9, "dampening": 0.3}),
    (
        optim.NpuFusedSGD,
        torch.optim.SGD,
        {"lr": 0.01, "momentum": 0.5, "nesterov": True, "weight_decay": 0.1},
    ),
    (optim.NpuFusedAdam, torch.optim.Adam, {"weight_decay": 0.1, "betas": (0.8, 0.9)}),
    (optim.NpuFusedAdamW, torch.optim.AdamW, {}),
    (optim.NpuFusedAdamW, torch.optim.AdamW, {"amsgrad": True, "betas": (0.8, 0.9), "eps": 0.1}),
    (optim.NpuFusedAdadelta, torch.optim.Adadelta, {"weight_decay": 0.1, "rho": 0.8}),
    (optim.NpuFusedRMSprop, torch.optim.RMSprop, {}),
    (
        optim.NpuFusedRMSprop,
        torch.optim.RMSprop,
        {"centered": True, "momentum": 0.5, "weight_decay": 0.1},
    ),
    (optim.NpuFusedRMSpropTF, plain.RMSpropTF, {"momentum": 0.5, "weight_decay": 0.1}),
    (
        optim.NpuFusedRMSpropTF,
        plain.RMSpropTF,
        {"momentum": 0.5, "lr_in_momentum": False, "centered": True},
    ),
    (optim.NpuFusedRMSpropTF, plain.RMSpropTF, {"decoupled_decay": True, "weight_decay": 0.01}),
    (optim.NpuFusedBertAdam, plain.BertAdam, {"lr": 0.01, "max_grad_norm": 1}),
    (optim.NpuFusedBertAdam, plain.BertAdam, {"lr": 0.01, "t_total": 45}),
    *(
        (optim.NpuFusedBertAdam, plain.BertAdam, SCHEDULED | {"schedule": f"warmup_{name}"})
        for name in ("linear", "cosine", "constant", "poly")
    ),
    (optim.NpuFusedLamb, plain.Lamb, {"weight_decay": 0.1, "use_global_grad_norm": True}),
    (optim.NpuFusedLamb, plain.Lamb, {"adam": True}),
    (optim.NpuFusedAdamP, plain.AdamP, {"weight_decay": 0.5, "wd_ratio": 0.2}),
    (optim.NpuFusedAdamP, plain.AdamP, {"nesterov": True, "lr": 0.01}),
]
ONE_OF_EACH = list({case[0]: case for case in reversed(CASES)}.values())


def cases(chosen):
    ids = [f"{fused.__name__}-{index}" for index, (fused, _, _) in enumerate(chosen)]
    return pytest.mark.parametrize(("fused", "reference", "options"), chosen, ids=ids)


def make_params(device, types=(torch.float32,), shapes=SHAPES):
    random = torch.Generator().manual_seed(1)
    values = [torch.randn(shape, generator=random).half() * 2 for shape in shapes]
    values[0] = values[0].contiguous(memory_format=torch.channels_last)
    values[1].zero_()
    return [v.to(device, types[i % len(types)]).requires_grad_() for i, v in enumerate(values)]


def in_groups(params):
    return [{"params": params[:3]}, {"params": params[3:], "lr": 0.003}]


def gradients(params, step):
    """Random, but orthogonal to parameter 0 in each row and to parameter 3 as a whole, for AdamP.

    Parameter 4 has none at first.
    """
    random = torch.Generator().manual_seed(step)
    grads = [torch.randn(p.shape, generator=random).double() for p in params]
    for index, dims in ((0, (1, 2, 3)), (3, (0, 1))):
        w, g = params[index].detach().cpu().double(), grads[index]
        g -= w * (w * g).sum(dims, keepdim=True) / (w * w).sum(dims, keepdim=True)
    return [None if i == 4 and step < 10 else g.half() for i, g in enumerate(grads)]


def take_step(optimizer, params, grads):
    optimizer.zero_grad(set_to_none=False)
    sum((p * g.to(p)).sum() for p, g in zip(params, grads, strict=True) if g is not None).backward()
    optimizer.step()


def compare(fused, reference, options, types, **tolerances):
    ours, theirs = make_params("npu", types)[:-1], make_params("cpu", [torch.float64])[:-1]
    optimizers = fused(in_groups(ours), **options), reference(in_groups(theirs), **options)
    schedulers = [torch.optim.lr_scheduler.StepLR(o, 20, 0.5) for o in optimizers]
    for step in range(50):
        grads = gradients(theirs, step)
        for optimizer, scheduler, params in zip(
            optimizers, schedulers, (ours, theirs), strict=True
        ):
            take_step(optimizer, params, grads)
            scheduler.step()
        for p, q in zip(ours, theirs, strict=True):
            if p.dtype == torch.float16:
                q.data = q.data.half().double()
    for p, q in zip(ours, theirs, strict=True):
        assert_same(p.detach(), q.detach().to(p.dtype), **tolerances.get(str(p.dtype)[6:], {}))
    assert ours[0].is_contiguous(memory_format=torch.channels_last)


@cases(CASES)
def test_fifty_steps(fused, reference, options):
    plain.AdamP.projections.clear()
    compare(fused, reference, options, [torch.float32])
    assert reference is not plain.AdamP or plain.AdamP.projections == {"rows", "whole"}


@cases(ONE_OF_EACH)
def test_mixed_types(fused, reference, options):
    compare(fused, reference, options, [torch.float32, torch.float16])


@cases(ONE_OF_EACH)
def test_a_state_dict_resumes_exactly(fused, reference, options):
    params = make_params("npu", [torch.float32, torch.float16])
    optimizer = fused(in_groups(params), **options)
    for step in range(8, 12):
        take_step(optimizer, params, gradients(params, step))
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    twins = [p.detach().clone().requires_grad_() for p in params]
    resumed = fused(in_groups(twins), **options)
    resumed.load_state_dict(torch.load(file, map_location="cpu"))
    for step in range(12, 15):
        grads = gradients(params, step)
        take_step(optimizer, params, grads)
        take_step(resumed, twins, grads)
    assert all(torch.equal(p, q) for p, q in zip(params, twins, strict=True))


class CountOperators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


@cases(ONE_OF_EACH)
def test_a_step_costs_the_same_for_more_parameters_and_never_waits(fused, reference, options):
    counts = []
    for copies in (1, 8):
        params = make_params("npu", shapes=SHAPES * copies)
        optimizer = fused(params, **options)
        take_step(optimizer, params, gradients(params, 10))
        with CountOperators() as counter, no_synchronization():
            optimizer.step()
            optimizer.zero_grad()
        counts.append(counter.count)
    assert counts[0] == counts[1] > 0


def test_each_type_has_one_buffer():
    params = make_params("npu", [torch.float32, torch.float16])
    optimizer = optim.NpuFusedSGD(in_groups(params), lr=0.1)
    take_step(optimizer, params, gradients(params, 10))

    buffers = optimizer.get_combined_params(), optimizer.get_combined_grads()
    assert [len(flats) for flats in buffers] == [2, 2]
    for value, flats in enumerate(buffers, 1):
        for flat in flats:
            flat.fill_(value)
    assert all(p.eq(1).all() and p.grad.eq(2).all() for p in params)


def saved_size(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.tell()


@cases(ONE_OF_EACH)
def test_a_tensor_is_saved_and_copied_without_its_neighbours(fused, reference, options):
    params = make_params("npu", shapes=[*SHAPES, (300, 300)])
    optimizer = fused(params, **options)
    take_step(optimizer, params, gradients(params, 10))
    for p in params:
        state = [value for value in optimizer.state[p].values() if torch.is_tensor(value)]
        for tensor in (p.detach(), p.grad, *state):
            assert saved_size(tensor) == saved_size(tensor.clone())
            for twin in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
                assert twin.untyped_storage().nbytes() == tensor.nbytes
                assert torch.equal(twin, tensor)


def trained(model, make=optim.NpuFusedAdamW, steps=1):
    optimizer = make(model.parameters())
    for _ in range(steps):
        sum(p.square().sum() for p in model.parameters()).backward()
        optimizer.step()
    return optimizer


def tied_model():
    model = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in range(3))).npu()
    model[2].weight = model[0].weight
    return model


@pytest.mark.guest
def test_safetensors_saves_a_trained_model(tmp_path):
    model, twin = tied_model(), tied_model()
    trained(model)
    safetensors.torch.save_model(model, tmp_path / "model")
    safetensors.torch.load_model(twin, tmp_path / "model")
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_earlier_views_follow_and_memory_outlives_the_optimizer():
    model = tied_model()
    earlier, initial = model.state_dict(), copy.deepcopy(model.state_dict())
    optimizer = trained(model)
    expected = {name: value.cpu() for name, value in model.state_dict().items()}
    optimizer.get_combined_params()[0].untyped_storage().resize_(0)
    del optimizer, model
    for size in range(1, 100):
        torch.full((size,), torch.nan, device="npu")
    for name, value in earlier.items():
        assert_same(value, expected[name])
        assert not torch.equal(value, initial[name])


def test_record_stream_on_a_gradient_guards_the_flat_buffer():
    model, stream = tied_model(), torch.npu.Stream()
    optimizer = trained(model)
    grad = model[1].bias.grad
    expected, size = grad.cpu(), optimizer.get_combined_grads()[0].numel()
    with torch.npu.stream(stream):
        torch.npu._sleep(STALL_NS)
        late = grad.clone()
    grad.record_stream(stream)
    del optimizer, model, grad
    gc.collect()
    fillers = [torch.zeros(size, device="npu") for _ in range(100)]
    torch.npu.synchronize()
    assert_same(late, expected)
    assert not any(filler.any() for filler in fillers)


@pytest.mark.parametrize("kind", ["view", "blocked", "swapped"])
def test_a_parameter_that_cannot_move_is_updated_where_it_is(kind):
    home = {
        "view": lambda: torch.zeros(4, 6, device="npu"),
        "blocked": lambda: torch_npu.empty_with_format((4, 3), acl_format=29),
        "swapped": lambda: torch_npu.empty_with_swapped_memory((4, 3)),
    }[kind]()
    reference, model = torch.nn.Linear(3, 4), torch.nn.Linear(3, 4).npu()
    model.weight = torch.nn.Parameter(home[:, :3])
    model.load_state_dict(reference.state_dict())
    trained(model, steps=3), trained(reference, torch.optim.AdamW, steps=3)
    assert model.weight.data_ptr() == home.data_ptr()
    assert_same(home[:, :3], reference.weight.detach())
    assert_same(model.bias.detach(), reference.bias.detach())


def test_two_parameters_in_one_place_are_refused():
    model = tied_model()
    model[1].weight.data = model[0].weight.data
    with pytest.raises(ValueError, match="share their memory"):
        trained(model)


def test_a_checkpoint_whose_tensors_are_views_of_flat_buffers_resumes():
    """That is what release 0.1.0 saved."""

    def flattened(tensors):
        parts = torch.cat([t.flatten() for t in tensors]).split([t.numel() for t in tensors])
        return [part.view_as(t) for part, t in zip(parts, tensors, strict=True)]

    model, twin = (torch.nn.Linear(3, 4).npu() for _ in range(2))
    optimizer = trained(model)
    weights, state = model.state_dict(), copy.deepcopy(optimizer.state_dict())
    weights = dict(zip(weights, flattened(list(weights.values())), strict=True))
    for name in ("exp_avg", "exp_avg_sq"):
        first, second = state["state"].values()
        first[name], second[name] = flattened([first[name], second[name]])

    twin.load_state_dict(weights, assign=True)
    resumed = optim.NpuFusedAdamW(twin.parameters())
    resumed.load_state_dict(state)
    for network, stepper in ((model, optimizer), (twin, resumed)):
        stepper.zero_grad()
        network(torch.ones(3, device="npu")).sum().backward()
        stepper.step()
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def replace_data(model, optimizer):
    model.weight.data = model.weight.data + 1


def replace_grad_data(model, optimizer):
    model.weight.grad.data = torch.ones_like(model.weight)


def transpose_grad(model, optimizer):
    model.weight.grad = model.weight.grad.t()


def swap_grads(model, optimizer):
    model.weight.grad, model.other.grad = model.other.grad, model.weight.grad


@pytest.mark.parametrize(
    "disturb",
    [
        replace_data,
        replace_grad_data,
        transpose_grad,
        swap_grads,
        lambda model, optimizer: model.zero_grad(),
        lambda model, optimizer: optimizer.zero_grad(set_to_none=True),
        lambda model, optimizer: optimizer.state.clear(),
        lambda model, optimizer: optimizer.add_param_group({"params": [model.bias]}),
    ],
)
def test_replaced_storage_is_never_stale(disturb):
    model = torch.nn.Linear(3, 3)
    model.other = torch.nn.Parameter(torch.ones(3, 3))
    models = copy.deepcopy(model).npu(), model
    for model, make in zip(models, (optim.NpuFusedAdam, torch.optim.Adam), strict=True):
        optimizer = make([model.weight, model.other], lr=0.1)
        for step in range(4):
            x = torch.arange(3.0, device=model.weight.device)
            (model(x).square().sum() + step * model.other.sum()).backward()
            optimizer.step()
            if step == 1:
                disturb(model, optimizer)
    for ours, theirs in zip(*(m.parameters() for m in models), strict=True):
        assert_same(ours.detach(), theirs.detach())


@pytest.mark.guest
def test_grad_scaler_skips_a_step_that_overflows():
    p = torch.ones(2, device="npu", requires_grad=True)
    optimizer = optim.NpuFusedSGD([p], lr=0.25)
    scaler = torch.amp.GradScaler("npu", init_scale=4.0)
    for factor in (1, float("inf"), 2):
        optimizer.zero_grad()
        scaler.scale(p.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (p.tolist(), scaler.get_scale()) == ([0.25, 0.25], 2)


def test_a_subclass_with_a_closure_and_clipping():
    class Descent(optim.NpuFusedOptimizerBase):
        def update(self, group, bucket: optim.Bucket, params, grads):
            params.sub_(bucket.state("total").add_(grads))

    p = torch.tensor([3.0, 4.0], device="npu", requires_grad=True)
    optimizer = Descent([p])

    def closure():
        (p.square().sum() / 2).backward()
        return optimizer.clip_grad_norm_fused_(1).item()

    assert optimizer.step(closure) == 5
    assert_same(p.detach(), torch.tensor([2.4, 3.2]))
    assert_same(optimizer.state[p]["total"], torch.tensor([0.6, 0.8]))


@pytest.mark.parametrize(
    ("fused", "options", "text"),
    [
        *((fused, {"lr": -1}, "lr") for fused, _, _ in ONE_OF_EACH),
        *((fused, {"lr": 1, "weight_decay": -1}, "weight_decay") for fused, _, _ in ONE_OF_EACH),
        (optim.NpuFusedSGD, {}, "lr"),
        (optim.NpuFusedSGD, {"lr": 1, "nesterov": True}, "Nesterov"),
        (optim.NpuFusedAdam, {"betas": (0.9, 1)}, r"betas\[1\]"),
        (optim.NpuFusedAdamW, {"eps": float("nan")}, "eps"),
        (optim.NpuFusedAdadelta, {"rho": 1.5}, "rho"),
        (optim.NpuFusedRMSpropTF, {"momentum": -1}, "momentum"),
        (optim.NpuFusedBertAdam, {"lr": 1, "schedule": "x"}, "schedule"),
        (optim.NpuFusedBertAdam, {"lr": 1, "warmup": 1}, "warmup"),
        (optim.NpuFusedBertAdam, {"lr": 1, "t_total": 0}, "t_total"),
        (optim.NpuFusedAdamP, {"delta": -1}, "delta"),
    ],
)
def test_a_wrong_hyperparameter(fused, options, text):
    with pytest.raises(ValueError, match=text):
        fused([torch.ones(1, requires_grad=True)], **options)
