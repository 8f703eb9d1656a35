"""Tells CUDA's libraries by their names."""

import re

_CUDA_LIBRARY = re.compile(
    r"lib(cuda(rt)?|cublas(Lt)?|cudnn\w*|cufft|cufile|cupti|curand|cusolver|cusparse(Lt)?|nccl"
    r"|npp\w+|nvrtc|nvinfer\w*|nvJitLink|nvjpeg|nvshmem\w*|nvToolsExt|torch_cuda|c10_cuda)[-.]"
)


def is_cuda_library(soname: str) -> bool:
    """Tell whether a library belongs to CUDA, or to the CUDA build of torch."""
    return bool(_CUDA_LIBRARY.match(soname))
