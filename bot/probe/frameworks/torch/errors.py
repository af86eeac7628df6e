"""What PyTorch's errors mean."""

from ...size_errors import AXIS, SIZE, WAYS, reshape, saying, split, too_few_devices

SIZES = (
    (rf"shape '(?P<target>\[.*?\])' is invalid for input of size {SIZE}", reshape),
    (rf"Provided sizes (?P<target>\[.*?\]) don't multiply up to the size of dim \d+ \({SIZE}\)", reshape),
    (
        r"::(?P<op>\w+): invalid tensor size at index \d+ \(expected (?P<a>\(.*?\)), got (?P<b>\(.*?\))",
        saying("the shards given to {op} are unequal: {a} and {b}"),
    ),
    (
        r"::scatter: Incorrect input list size (?P<a>\d+)\. Input list size should be (?P<b>\d+)",
        saying("scatter is given {a} pieces for {b} ranks"),
    ),
    (
        r"::allgather: invalid output tensor list at index \d+ \(expected length (?P<b>\d+), got (?P<a>\d+)",
        saying("the output of all_gather makes {a} pieces for {b} ranks"),
    ),
    (
        rf"outputShape\[0\] \* worldSize == inputShape\[0\] \(\d+ vs\. {SIZE}\)",
        split(splitter="reduce_scatter", axis=0),
    ),
    (
        r"(output|input) tensor (size )?must be (equal to|the same size as) [\w ]{0,20}world.size[\w ]*",
        saying("{0}"),
    ),
    (
        rf"dimension {AXIS} \(size {SIZE}\) is not evenly divisible by mesh dimension \d+ \(size {WAYS}\)",
        split(splitter="the mesh"),
    ),
    (r"invalid device ordinal|Mesh should not be bigger than default world size", too_few_devices),
)
# gloo, or PyTorch for its sake, says these of calls that NCCL does not take either.
WRONG_ON_NCCL = (
    *(pattern for pattern, _ in SIZES),
    r"::\w+: invalid tensor type",
    r"monitored_barrier is only implemented for GLOO",
    # In an all-to-all, a rank sends itself another size than it expects.
    r"inLengthPerRank\[myRank\] == outLengthPerRank",
)
NEEDS_GPU = (
    r"not linked with support for cuda",
    r"CUDA_HOME (does not exist|environment variable is not set)",
    r"not compiled with CUDA",
    r"doesn't have NCCL built in",
    r"ProcessGroupNCCL is only supported with GPUs",
    r"No (CUDA|HIP) GPUs are available",
    # Triton's, which PyTorch's CUDA build installs.
    r"\b0 active drivers|libcuda\.so cannot found",
)
