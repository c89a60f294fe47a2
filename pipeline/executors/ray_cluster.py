"""Workers on a Ray cluster whose nodes see the videos, the weights and the workspace at the same paths."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from pipeline import console
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.data.files import partial_folder
from pipeline.data.hub import TIMEOUT_SECONDS
from pipeline.executors.writer import TrackWriter
from pipeline.extractors.supervisor import Worker
from pipeline.extractors.video.messages import Progress
from pipeline.extractors.worker_process import picklable_error

# No usage reports. And Ray would learn this machine's address from the route to a public one; the node knows it.
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CORES_A_WORKER = 8  # without a GPU
_REMEDY = "Start one with `ray start`, and run this command on one of its nodes."


class _Actor:
    def begin(self, writer: TrackWriter, shared: Sequence[Path]) -> UserError | None:
        self.writer = writer
        if path := next((path for path in shared if not path.exists()), None):
            return UserError(
                f"The node {socket.gethostname()} does not see {path}.\nEvery node needs the videos, the "
                "workspace and the weights (--weights DIR, or the model caches) at the same paths."
            )
        return None

    def write(self, sources: Sequence[HashedFile]) -> Iterator[object]:
        try:
            yield from (item for item in self.writer(sources) if not isinstance(item[1], Progress))
        except Exception as error:
            yield picklable_error(error)


class RayWorker:
    """An actor, whose messages a thread passes on to a pipe."""

    def __init__(self, writer: TrackWriter, node: str, gpus: int, shared: Sequence[Path]) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        place = NodeAffinitySchedulingStrategy(node, soft=True)  # elsewhere, if the node has gone
        options = {"num_cpus": writer.runner.cores, "num_gpus": gpus, "scheduling_strategy": place}
        self.ray, self.actor, self.last_error = ray, ray.remote(_Actor).options(**options).remote(), ""
        self.connection, self._theirs = Pipe()
        self._relay([self.actor.begin.remote(writer, shared)])

    def send(self, jobs: Sequence[HashedFile]) -> None:
        self._thread.join()
        self._relay(self.actor.write.remote(jobs))

    def stop(self) -> str:
        self.ray.kill(self.actor)
        self.connection.close()
        self._thread.join(TIMEOUT_SECONDS)
        return self.last_error

    def _relay(self, references: Iterable[Any]) -> None:
        def relay() -> None:
            try:
                for reference in references:
                    message = self.ray.get(reference)
                    with suppress(OSError):  # the reader has stopped
                        self._theirs.send(message)
            except self.ray.exceptions.RayError as error:
                self.last_error = (str(error).strip() or type(error).__name__).splitlines()[-1]
                self._theirs.close()

        self._thread = Thread(target=relay, daemon=True)
        self._thread.start()


@contextmanager
def ray_workers(
    address: str, writer: TrackWriter, device: str | None, video: Path
) -> Iterator[list[Callable[[], Worker]]]:
    """What starts a worker for each GPU; or, if the cluster has none, for every few cores."""
    if device not in (None, "cpu", "cuda"):
        raise UserError("On a cluster, Ray assigns the GPUs. Pass --device cpu or cuda, or leave it out.")
    # A new name in the store, which a node's own folder of the same path would lack.
    with _connection(address) as nodes, partial_folder(writer.store.root) as proof:
        shared = [proof, video, *(path for _, paths in writer.runner.extractors.values() for path in paths)]
        places = share_out({node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}, device)
        if not places:
            raise UserError(f"The cluster has no {'GPU' if device == 'cuda' else 'core'}. Add a node that has one.")
        console.note(f"Using {console.count(len(places), 'worker')} on the cluster's {places[0][1]} devices.")
        yield [
            partial(RayWorker, writer.on(kind, cores), node, int(kind == "cuda"), shared)
            for node, kind, cores in places
        ]


def share_out(nodes: dict[str, dict[str, float]], device: str | None) -> list[tuple[str, str, int]]:
    """Each worker's node, kind of device and number of cores."""
    kind = device or ("cuda" if any(resources.get("GPU") for resources in nodes.values()) else "cpu")
    places = []
    for node, resources in nodes.items():
        cores = int(resources.get("CPU", 0))
        count = min(cores, int(resources.get("GPU", 0)) if kind == "cuda" else max(1, cores // _CORES_A_WORKER))
        places += [(node, kind, cores // count) for _ in range(count)]
    return places


@contextmanager
def _connection(address: str) -> Iterator[list[dict[str, Any]]]:
    os.environ.update(_PRIVATE)
    import ray

    try:
        if address != "auto":
            _require_listener(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(f"Cannot join a Ray cluster at {address}: {str(error).splitlines()[0]}\n{_REMEDY}") from error
    try:
        yield ray.nodes()
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself would try for many minutes."""
    place = urlsplit(f"//{address}")
    if "/" in address or not (place.hostname and place.port):
        raise ValueError("the address is neither HOST:PORT nor auto.")
    socket.create_connection((place.hostname, place.port), TIMEOUT_SECONDS).close()
