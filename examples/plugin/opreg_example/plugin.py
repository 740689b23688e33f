"""The entry point."""

import opreg
from opreg_example import opencl
from opreg_example.laplace import Laplace, LaplaceScaleGrad

opreg_api_version = 1


@opreg.hookimpl
def opreg_backends():
    # Its tensors are in host memory, so its device type is "cpu", wherever OpenCL does the work.
    return [opreg.Backend("opencl", "cpu", why_unavailable=opencl.why_unavailable, describe=opencl.describe)]


@opreg.hookimpl
def opreg_register(registry):
    registry.register_op(Laplace)
    registry.register_op(LaplaceScaleGrad)

    def register(op, kernel, **input_dtypes):
        options = {"contiguous": True, "broadcast": True, "input_dtypes": input_dtypes}
        registry.register_kernel(op, backend="opencl", dtypes=["float32"], **options)(kernel)

    register("uniform", opencl.uniform, low="float64", high="float64")
    register("softmax", opencl.softmax, x="float32")
    register("softmax_grad", opencl.softmax_grad, grad="float32", output="float32")
