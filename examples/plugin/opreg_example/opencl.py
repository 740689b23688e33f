"""The `opencl` backend. pyopencl is imported on first use, so that loading the plugin stays cheap and cannot fail."""

import functools
import math
import threading
from importlib.resources import files

import numpy as np

# A kernel object holds its arguments, so threads take turns.
_lock = threading.Lock()


@functools.cache
def _device():
    import pyopencl as cl

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return next((device for device in devices if device.double_fp_config), None)


@functools.cache
def why_unavailable():
    try:
        return None if _device() else "no OpenCL device has double precision"
    except ImportError as error:
        return f"pyopencl cannot be imported ({error}); pip install pyopencl"
    except Exception as error:
        return f"no OpenCL driver was found ({error}); on Debian, apt-get install pocl-opencl-icd"


def describe():
    return f"{_device().name}, on {_device().platform.name}"


@functools.cache
def _compiled():
    import pyopencl as cl

    context = cl.Context([_device()])
    program = cl.Program(context, files(__package__).joinpath("kernels.cl").read_text("utf-8")).build()
    return cl.CommandQueue(context), {kernel.function_name: kernel for kernel in program.all_kernels()}


def _launch(name, items, numbers, inputs, out):
    import pyopencl as cl

    with _lock:
        queue, kernels = _compiled()
        copied = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        buffers = [cl.Buffer(queue.context, copied, hostbuf=tensor.array()) for tensor in inputs]
        result = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, out.array().nbytes)
        kernels[name](queue, (items,), None, *map(np.uint64, numbers), *buffers, result)
        cl.enqueue_copy(queue, out.array(), result)


def uniform(ctx, low, high, out):
    count = math.prod(out.shape)
    _launch("uniform", -(-count // 4), (ctx.seed, ctx.offset, ctx.subsequence, count), (low, high), out)


def _launch_on_rows(name, axis, inputs, out):
    shape = out.shape or (1,)
    width, step = shape[axis], math.prod(shape[axis % len(shape) + 1 :])
    _launch(name, math.prod(shape) // width, (width, step), inputs, out)


def softmax(ctx, x, out):
    _launch_on_rows("softmax", ctx.args.axis, (x,), out)


def softmax_grad(ctx, grad, output, out):
    _launch_on_rows("softmax_grad", ctx.args.axis, (grad, output), out)
