"""Start or join the Dask cluster that the execution options specify."""

import contextlib
import logging
import os
import signal
from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

import dask.system
lazy import distributed

from fieldseg.core.version import VERSION
from fieldseg.errors import ClusterError
from fieldseg.execution.devices import count_gpus
from fieldseg.execution.progress import Stage
from fieldseg.execution.tasks import GPU_RESOURCE, SCHEDULER_LOST, get_current_client, run_tasks, worker_timeout
from fieldseg.options.execution import ExecutionOptions
from fieldseg.options.inference import InferenceOptions

_CONNECT_TIMEOUT_S = 10
# One thread feeds the GPU while the others read.
_THREADS_PER_GPU = 4


class WorkerSpec(TypedDict):
    nthreads: int
    env: dict[str, str]
    resources: NotRequired[dict[str, int]]


@contextlib.contextmanager
def connect_cluster(options: ExecutionOptions, inference: InferenceOptions | None = None) -> Iterator[None]:
    """Make the specified scheduler current. Without one, a client of the caller is used if there is one.

    ``inference`` is for a run that predicts, which gets one local worker for each of several GPUs.
    """
    uses_local_gpus = (
        inference is not None
        and inference.precision != "int8"
        and inference.device in ("auto", "cuda")
        and not (options.scheduler or get_current_client())
    )
    gpu_count = count_gpus() if uses_local_gpus else 0
    with contextlib.ExitStack() as stack:
        stack.callback(worker_timeout.reset, worker_timeout.set(options.worker_timeout))
        if options.scheduler or options.workers or gpu_count > 1:
            address = options.scheduler or stack.enter_context(
                _create_local_cluster(options.workers or gpu_count, gpu_count)
            )
            try:
                stack.enter_context(distributed.Client(address, timeout=_CONNECT_TIMEOUT_S))
            except (OSError, ValueError) as error:
                raise ClusterError(f"No Dask scheduler responds at {address}: {error}") from error
        client = get_current_client()
        try:
            yield
        except Exception:
            # After the scheduler is lost, any call can raise any exception.
            check_connected(client)
            raise


def check_connected(client: distributed.Client | None) -> None:
    if client and client.status != "running":
        raise ClusterError(SCHEDULER_LOST)


def dask_setup(worker: distributed.Worker) -> None:
    """Ignore the terminal's SIGINT in each local worker, since the client stops them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def build_worker_specs(worker_count: int, gpu_count: int, core_count: int) -> dict[str, WorkerSpec]:
    """Return nanny options: one worker for each GPU, with only that device visible, and the rest on the CPU."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")[:gpu_count]
    specs = {}
    for index in range(worker_count):
        spec = WorkerSpec(nthreads=max(core_count // worker_count, 1), env={"CUDA_VISIBLE_DEVICES": ""})
        if index < gpu_count:
            spec["nthreads"] = max(spec["nthreads"], _THREADS_PER_GPU)
            spec["env"] = {"CUDA_VISIBLE_DEVICES": devices[index]}
            spec["resources"] = {GPU_RESOURCE: spec["nthreads"]}
        specs[str(index)] = spec
    return specs


def _create_local_cluster(worker_count: int, gpu_count: int) -> distributed.SpecCluster:
    # Even without a dashboard, each process opens an HTTP port, by default on all interfaces.
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    nanny_options = {**loopback, "memory_limit": 0, "preload": [__name__], "silence_logs": logging.CRITICAL}
    return distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": {**loopback, "port": 0}},
        workers={
            name: {"cls": distributed.Nanny, "options": {**nanny_options, **spec}}
            for name, spec in build_worker_specs(worker_count, gpu_count, dask.system.CPU_COUNT).items()
        },
        silence_logs=logging.CRITICAL,
    )


def check_workers(paths: Sequence[str]) -> None:
    """Raise `ClusterError` unless each worker has this version of fieldseg and can access ``paths``."""
    client = get_current_client()
    if client is None:
        return
    expected_version = VERSION

    # A nested function is pickled by value, so it also runs on a worker without fieldseg.
    def find_problem(*_: object) -> str | None:
        import importlib.util

        if importlib.util.find_spec("fieldseg") is None:
            return "does not have fieldseg installed"
        if (version := importlib.import_module("fieldseg").__version__) != expected_version:
            return f"has fieldseg {version}, and this is {expected_version}"
        missing_paths = [path for path in paths if not os.path.exists(path)]
        if missing_paths:
            return f"cannot access {missing_paths[0]}. Inputs and the scratch directory must be on shared storage"
        return None

    if not client.nthreads():
        # An adaptive or queued cluster starts a worker only when there is a task.
        run_tasks(Stage("wait_for_workers", "Waiting for a worker"), find_problem, None, {0: None})
    for address, problem in client.run(find_problem, on_error="ignore").items():
        if problem:
            raise ClusterError(f"The worker at {address} {problem}.")
