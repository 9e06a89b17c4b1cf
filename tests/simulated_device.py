"""A make-believe accelerator, on torch's back end for outside devices.

It computes real values on the CPU, refuses operations on two devices, and counts what would make a
GPU's host wait. It says nothing about NCCL, cuDNN or autocast. Importing it changes torch for good.
"""

import torch
from lightning.fabric import accelerators as fabric_accelerators
from lightning.fabric import strategies as fabric_strategies
from lightning.pytorch import accelerators, strategies
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
DEVICE = torch.device("sim", 0)
aten = torch.ops.aten
_MAY_CROSS = {
    *(aten.copy_.default, aten._to_copy.default, aten.index.Tensor, aten.index_put_.default),
    *(aten._index_put_impl_.default, aten._has_compatible_shallow_copy_type.default),
}
_NEED_THE_VALUES = {
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten._linalg_eigh.default,
}


class State:
    has_float64 = True
    waits = 0  # a copy to the device is one too
    copied = 0  # numbers, to the host
    seeds = []


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64 and not State.has_float64:
            raise TypeError("this device has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.on_cpu = values
        return tensor

    def __repr__(self):
        return f"Simulated({self.on_cpu})"

    def tolist(self):
        State.waits += 1
        State.copied += self.numel()
        return self.on_cpu.tolist()

    def __reduce_ex__(self, protocol):
        raise RuntimeError("a tensor was saved while it was on the device")

    def __deepcopy__(self, memo):
        copy = Simulated(self.on_cpu.clone()).requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if hasattr(self, "_is_param") else copy

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        others = [tensor for tensor in tensors if not isinstance(tensor, Simulated)]
        if function not in _MAY_CROSS and any(tensor.ndim for tensor in others):
            raise RuntimeError(f"{function} expected all tensors on the same device")
        if function is aten._fused_adam_.default and others:
            raise RuntimeError("the fused kernel needs even its step counts on the device")
        stays = torch.device(kwargs.get("device") or DEVICE).type == DEVICE.type
        crosses = not stays or (function in _MAY_CROSS and others)
        State.waits += bool(crosses or function in _NEED_THE_VALUES)
        if not stays or function is aten._local_scalar_dense.default:
            State.copied += args[0].numel()
        elif function is aten.copy_.default and not isinstance(args[0], Simulated):
            State.copied += args[1].numel()

        args, kwargs = tree_map(_values, (args, kwargs))
        result = function(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        if function._schema.is_mutable:
            given = {id(_values(tensor)): tensor for tensor in tensors}
            return tree_map(lambda leaf: given.get(id(leaf), leaf), result)
        return tree_map(lambda x: Simulated(x) if stays and torch.is_tensor(x) else x, result)


def _values(thing):
    return thing.on_cpu if isinstance(thing, Simulated) else thing


def _empty(size, dtype=None, memory_format=None, **_):
    return Simulated(torch.empty(size, dtype=dtype, memory_format=memory_format))


def _empty_strided(size, stride, dtype=None, **_):
    return Simulated(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source, target, non_blocking=False):
    State.waits += 1
    State.copied += source.numel() * (not isinstance(target, Simulated))
    _values(target).copy_(_values(source))
    return target


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    write, forget, new, read = (input_gates + hidden_gates + input_bias + hidden_bias).chunk(4, -1)
    cell = forget.sigmoid() * cell + write.sigmoid() * new.tanh()
    return read.sigmoid() * cell.tanh(), cell, cell


_library = torch.library.Library("aten", "IMPL")
_library.impl("empty.memory_format", _empty, "PrivateUse1")
_library.impl("empty_strided", _empty_strided, "PrivateUse1")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
_library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
torch.sim.manual_seed_all = State.seeds.append


def trainer_settings(driver):
    kinds = (
        (fabric_accelerators, fabric_strategies) if driver == "run" else (accelerators, strategies)
    )

    class Accelerator(kinds[0].CPUAccelerator):
        def setup_device(self, device):
            assert device == DEVICE

    return {"accelerator": Accelerator(), "strategy": kinds[1].SingleDeviceStrategy(DEVICE)}
