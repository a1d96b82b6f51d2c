"""Tensors cross between PyTorch and saetape with no copy, on each device."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from saetape_torch import Activation, Context, SaetapeError, device_tag

BUILD = Path(os.environ.get("SAETAPE_BUILD", Path(__file__).parents[2] / "build")).resolve()
MEMORY_IN_USE = 0
DTYPES = [
    torch.float32,
    torch.float64,
    torch.bfloat16,
    torch.float16,
    torch.int32,
    torch.int64,
    torch.bool,
]
VIEWS = {
    "whole": lambda t: t,
    "transposed": lambda t: t.T,
    "offset": lambda t: t[1:, 3:],
    "stepped": lambda t: t[::2, ::3],
    "broadcast": lambda t: t[2].expand(4, -1),
    "scalar": lambda t: t[3, 4],
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def c(device):
    torch.manual_seed(0)
    with Context(BUILD / "libsaetape.so") as context:
        if device.type == "cuda":
            context.use_stream(torch.cuda.current_stream())
        yield context


def sample(dtype, device):
    values = torch.randint(-100, 100, (5, 7), device=device)
    return values > 0 if dtype == torch.bool else values.to(dtype)


def bytes_in_use(c, device):
    return c.call("device_counter", device_tag(device), MEMORY_IN_USE)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorch_tensors_are_read_in_place(c, device, dtype, view):
    whole = sample(dtype, device)
    theirs = VIEWS[view](whole)
    ours = c.from_torch(theirs)
    assert bytes_in_use(c, device) == 0

    back = c.to_torch(ours)
    assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
    whole.copy_(sample(dtype, device))
    torch.testing.assert_close(c.to_torch(c.call("clone", ours)), theirs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorch_writes_through_our_views(c, device, dtype):
    expected = sample(dtype, device)
    ours = c.call("clone", c.from_torch(expected))
    view = c.to_torch(c.call("slice", c.call("transpose", ours, 0, 1), 0, 2, 5))
    assert view.stride() == (1, 7)
    assert torch.equal(view, expected.T[2:5])

    written = sample(dtype, device).T[:3]
    view.copy_(written)
    expected.T[2:5] = written
    assert torch.equal(c.to_torch(c.call("clone", ours)), expected)


def test_empty_tensors_cross(c, device):
    back = c.to_torch(c.call("clone", c.from_torch(torch.empty(0, 3, device=device))))
    assert (back.shape, back.device.type) == ((0, 3), device.type)


@pytest.mark.parametrize("ending", ["free", "close"])
def test_an_import_holds_its_memory_until_it_ends(c, device, ending):
    theirs = torch.arange(6.0, device=device)
    memory = StorageWeakRef(theirs.untyped_storage())
    ours = c.from_torch(theirs)
    del theirs
    assert not memory.expired()
    assert c.to_torch(c.call("clone", ours)).tolist() == [0, 1, 2, 3, 4, 5]

    if ending == "free":
        c.free(ours)
    else:
        c.close()
    assert memory.expired()


def test_a_refused_import_stays_with_pytorch(c, device):
    theirs = torch.zeros(4, dtype=torch.int16, device=device)
    memory = StorageWeakRef(theirs.untyped_storage())
    with pytest.raises(SaetapeError, match="no dtype has code 0, 16 bits"):
        c.from_torch(theirs)
    c.close()
    assert not memory.expired()
    del theirs
    assert memory.expired()


def test_an_export_holds_its_memory_until_pytorch_drops_it(c, device):
    exported = c.to_torch(c.call("clone", c.from_torch(torch.ones(1000, device=device))))
    c.tape_reset()
    # This would take the same block, had the reset given it back.
    c.call("clone", c.from_torch(torch.zeros(1000, device=device)))
    c.tape_reset()
    assert exported.sum() == 1000
    assert bytes_in_use(c, device) >= exported.nbytes

    del exported
    assert bytes_in_use(c, device) == 0


def test_an_export_outlives_its_context(c, device):
    expected = torch.randn(1 << 20, device=device)
    exported = c.to_torch(c.call("clone", c.from_torch(expected)))
    c.close()
    assert torch.equal(exported, expected)


@contextmanager
def side_stream(c, device):
    """Gives a function that holds a new stream up, so that work on any other would run too soon."""
    if device.type == "cpu":
        yield lambda: None
        return
    stream = torch.cuda.Stream()
    c.use_stream(stream)
    with torch.cuda.stream(stream):
        yield lambda: torch.cuda._sleep(200_000_000)


def test_an_op_and_its_backward_write_into_pytorch_buffers(c, device):
    with side_stream(c, device) as hold_up:
        a, b, cotangent, out, d_a, d_b = torch.empty(6, 33, 130, device=device).unbind()
        our_a, our_b = c.param(c.from_torch(a)), c.param(c.from_torch(b))
        our_out, our_cotangent = c.from_torch(out), c.from_torch(cotangent)
        c.grad_into(our_a, c.from_torch(d_a))
        c.grad_into(our_b, c.from_torch(d_b))

        # CUDA waits for all streams when it first loads a kernel, so the second round is the test.
        for _ in range(2):
            hold_up()
            for tensor in (a, b, cotangent):
                tensor.normal_()
            c.output_into([our_out])
            result = c.activation_mul(our_a, our_b, Activation.SILU)
            c.backward_from([result], [our_cotangent])
            actual = [t.clone() for t in (out, d_a, d_b)]
            assert c.to_torch(result).data_ptr() == out.data_ptr()
            assert bytes_in_use(c, device) == 0

            inputs = [t.clone().requires_grad_() for t in (a, b)]
            expected = torch.nn.functional.silu(inputs[0]) * inputs[1]
            gradients = torch.autograd.grad(expected, inputs, cotangent)
            torch.testing.assert_close(actual, [expected.detach(), *gradients])
            c.zero_grad(our_a)
            c.zero_grad(our_b)
            c.tape_reset()


def test_a_factored_gradient_lands_in_a_pytorch_buffer(c, device):
    table = torch.randn(11, 8, device=device, requires_grad=True)
    ids = torch.randint(9, (40,), device=device)
    cotangent = torch.randn(8, 40, device=device).T
    gradient = torch.full_like(table, torch.nan)

    ours = c.param(c.from_torch(table))
    c.grad_into(ours, c.from_torch(gradient))
    c.backward_from([c.gather(ours, c.from_torch(ids))], [c.from_torch(cotangent)])
    torch.testing.assert_close(gradient, torch.autograd.grad(table[ids], table, cotangent)[0])


def test_a_bad_id_is_raised_and_both_sides_go_on(c, device):
    table = c.from_torch(torch.arange(3.0, device=device))

    def gather(index):
        rows = c.gather(table, c.from_torch(torch.tensor([index], device=device)))
        c.wait()
        return c.to_torch(rows).item()

    with pytest.raises(SaetapeError, match=r"id 3 is outside \[0, 3\)"):
        gather(3)
    assert gather(2) == 2
