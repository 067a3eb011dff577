"""Devices, precision, graph compilation and prefetching: all that is particular to TensorFlow.

Keras and TensorFlow are imported on first use, because that takes seconds.
"""

import ctypes
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from qsoscan.errors import SetupError

TENSOR_ALIGNMENT = 64  # bytes
NO_GPU = ("", "-1", "NoDevFiles")
Item = TypeVar("Item")
Inference = Callable[[np.ndarray], np.ndarray]


class OutOfDeviceMemory(Exception):
    """A smaller batch may fit."""


@dataclass(frozen=True)
class Placement:
    """Where and how one process runs its networks."""

    device: str
    gpu: str | None  # the launcher's name for the one that was assigned, whether or not it could be used
    precision: str
    threads: int


def choose_gpu(visible_gpus: int, local_rank: int, device: str) -> int | None:
    """Index of this process's GPU among those that it can see, or None for the CPU."""
    if device == "gpu" and not visible_gpus:
        raise SetupError(
            "--device gpu was given, but TensorFlow sees no GPU; install the `gpu` extra or use --device cpu"
        )
    return local_rank % visible_gpus if visible_gpus and device != "cpu" else None


def keep_one_gpu(local_rank: int) -> str | None:
    """Hide all but one of the GPUs that the launcher made visible, so that no rank takes memory on another's."""
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    visible = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name not in NO_GPU]
    if not visible:
        return None
    os.environ["CUDA_VISIBLE_DEVICES"] = chosen = visible[local_rank % len(visible)].strip()
    return chosen


def import_keras_quietly() -> Any:
    """TensorFlow prints notices as it loads, before any log level applies; a job would repeat them per rank."""
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import keras
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
    return keras


def _keep_freed_memory() -> None:
    """glibc hands large arrays back to the kernel at once, and faulting them in again costs a quarter of a run."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # parameters of mallopt
    for parameter, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(parameter, value)


def place(device: str = "auto", precision: str = "auto", local_rank: int = 0, threads: int = 1) -> Placement:
    """Bind this process. Call it before any network is built: TensorFlow cannot rebind afterwards."""
    _keep_freed_memory()
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    assigned = None if device == "cpu" else keep_one_gpu(local_rank)
    keras = import_keras_quietly()
    if _on_tensorflow():
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
        gpu = choose_gpu(len(gpus), local_rank, device)
        tf.config.set_visible_devices([] if gpu is None else [gpus[gpu]], "GPU")
        if gpu is not None:
            tf.config.experimental.set_memory_growth(gpus[gpu], True)  # ranks may share it
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    else:
        gpu = choose_gpu(sum(name.startswith("gpu") for name in keras.distribution.list_devices()), 0, device)
    mixed = precision == "mixed" or (precision == "auto" and gpu is not None)
    policy = "float32" if not mixed else "mixed_bfloat16" if gpu is None else "mixed_float16"
    keras.config.set_dtype_policy(policy)
    if gpu is None:
        return Placement("cpu", assigned, policy, threads)
    return Placement(f"gpu:{assigned or gpu}", assigned or str(gpu), policy, threads)


def _on_tensorflow() -> bool:
    """The other choice is JAX, for GPU machines that lack TensorFlow."""
    import keras

    return keras.backend.backend() == "tensorflow"


def precision_policy() -> str:
    """The one with which networks are built now."""
    import keras

    return keras.config.dtype_policy().name


def xla_choices() -> tuple[bool, ...]:
    return (False, True) if _on_tensorflow() else (True,)


def compile_graph(model: Any, xla: bool = False) -> Callable[[Any], Any]:
    """`model` as a function of tensors on the device."""
    weights = [variable.numpy() for variable in model.trainable_variables]
    state = [variable.numpy() for variable in model.non_trainable_variables]
    if not _on_tensorflow():
        import jax

        return partial(
            jax.jit(lambda stored, inputs: model.stateless_call(stored, state, inputs)[0]), jax.device_put(weights)
        )
    import tensorflow as tf

    def frozen(inputs: Any) -> Any:
        # With constants for weights, TensorFlow lays out each kernel once instead of at every call.
        return model.stateless_call([tf.constant(values) for values in weights], state, inputs)[0]

    function = tf.function(frozen, jit_compile=xla, autograph=False)
    return function.get_concrete_function(tf.TensorSpec(model.input_shape, tf.float32))


def compile_inference(model: Any, xla: bool = False) -> Inference:
    """`model` as a function of numpy arrays."""
    graph = compile_graph(model, xla)
    if not _on_tensorflow():
        return partial(_infer_on_jax, graph)
    import tensorflow as tf

    def infer(inputs: np.ndarray) -> np.ndarray:
        shareable = inputs.flags.c_contiguous and inputs.ctypes.data % TENSOR_ALIGNMENT == 0
        tensor = tf.experimental.dlpack.from_dlpack(inputs.__dlpack__()) if shareable else tf.constant(inputs)
        try:
            return np.asarray(graph(tensor))  # unlike Tensor.numpy, this does not copy
        except tf.errors.ResourceExhaustedError as cause:
            raise OutOfDeviceMemory from cause

    return infer


def _infer_on_jax(graph: Callable[[Any], Any], inputs: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(graph(inputs))
    except (RuntimeError, ValueError) as cause:
        if "RESOURCE_EXHAUSTED" in str(cause):
            raise OutOfDeviceMemory from cause
        raise


def stage_on_device(graph: Callable[[Any], Any], inputs: np.ndarray) -> Callable[[], Any]:
    """A call of `graph` that copies neither inputs nor outputs, and waits for the result: for timing a network."""
    from keras import ops

    tensor = ops.convert_to_tensor(inputs)
    if not _on_tensorflow():
        return lambda: graph(tensor).block_until_ready()
    import tensorflow as tf

    return lambda: (graph(tensor), tf.test.experimental.sync_devices() if "GPU" in tensor.device else None)


def input_buffer(*shape: int, zeroed: bool = True) -> np.ndarray:
    """A float32 array that a compiled network can read in place."""
    size = math.prod(shape)
    spare = (np.zeros if zeroed else np.empty)(size + TENSOR_ALIGNMENT, np.float32)
    return spare[-spare.ctypes.data % TENSOR_ALIGNMENT // spare.itemsize :][:size].reshape(shape)


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, made on a `tf.data` thread while the caller works on earlier ones."""
    if not _on_tensorflow():
        yield from _prefetch_on_thread(iter(items))
        return
    import tensorflow as tf

    # Only a token passes through TensorFlow, which would copy arrays and wrap exceptions.
    ready: deque[Item] = deque()
    failures: list[BaseException] = []

    def produce() -> Iterator[bool]:
        try:
            for item in items:
                ready.append(item)
                yield True
        except BaseException as failure:
            failures.append(failure)

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    tokens = tf.data.Dataset.from_generator(produce, output_signature=tf.TensorSpec((), tf.bool))
    for _ in tokens.prefetch(1).with_options(options):
        yield ready.popleft()
    if failures:
        raise failures[0]


def _prefetch_on_thread(items: Iterator[Item]) -> Iterator[Item]:
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
