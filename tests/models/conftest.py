"""The GPU paths run on CUDA where there is one. Elsewhere Triton interprets its kernels, and graphs are acted out."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from seqloom.models import devices
from seqloom.models.neural import graphs


@pytest.fixture(scope="session")
def card():
    pytest.importorskip("triton")
    return devices.pick_device("triton")


class Tape(TorchDispatchMode):
    """What a CUDA graph does: it replays operations on the same memory, with no Python between them."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        tensors = [own for own in tree_leaves(arguments) if isinstance(own, torch.Tensor)]
        masks = "index" in str(operator) and any(
            own.dtype == torch.bool for own in tree_leaves(arguments[1:2]) if torch.is_tensor(own)
        )
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        assert not masks and (not reads or operator is torch.ops.aten.index.Tensor), f"{operator} waits for the device"
        assert "lift_fresh" not in str(operator) or not tensors[0].ndim, "data is copied from the host"
        results = operator(*arguments, **named or {})

        def again():
            for old, new in zip(tree_leaves(results), tree_leaves(operator(*arguments, **named or {})), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.steps.append(again)
        return results

    @contextmanager
    def with_kernels(self):
        from triton.runtime.interpreter import GridExecutor

        def launch(*arguments, **named):
            self.steps.append(lambda: run(*arguments, **named))
            with _disable_current_modes():
                self.steps[-1]()

        run = GridExecutor.__call__
        with pytest.MonkeyPatch.context() as patch, self:
            patch.setattr(GridExecutor, "__call__", launch)
            yield

    @torch.no_grad()
    def replay(self):
        for step in self.steps:
            step()


@pytest.fixture
def gpu(card, monkeypatch):
    """Makes the code take its GPU branches. Until it is called, it takes the CPU's."""

    def record(self, arguments):
        with torch.random.fork_rng([]):
            self.function(*arguments)
            with (tape := Tape()).with_kernels():
                return tape.replay, self.function(*arguments)

    def enter():
        if card.type == "cpu":
            monkeypatch.setattr(devices, "is_remote", lambda tensor: True)
            monkeypatch.setattr(graphs.Replayed, "record", record)
        return card

    return enter
