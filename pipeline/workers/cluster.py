"""Workers on a Ray cluster whose nodes see the videos, the weights and the workspace at the same paths."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from data.catalogue import HashedFile
from data.errors import UserError
from data.files import partial_folder
from data.hub import TIMEOUT_SECONDS
from pipeline import console
from pipeline.workers.storing import Plan, Report, Storer

_CORES_A_WORKER = 8  # without a GPU
_REMEDY = "Start one with `ray start`, and run this command on one of its nodes."


class _Actor:
    def begin(self, storer: Storer, shared: Sequence[Path]) -> None:
        self.storer = storer
        for path in shared:
            if not path.exists():
                raise UserError(
                    f"The node {socket.gethostname()} does not see {path}.\nEvery node needs the videos, the "
                    "workspace and the weights (--weights DIR, or the model caches) at the same paths."
                )

    def endings(self, sources: Sequence[HashedFile]) -> list[Report]:
        return self.storer.endings(sources)


class RayWorker:
    def __init__(self, storer: Storer, node: str, shared: Sequence[Path]) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.storer, self.shared = storer, shared
        self.losses: tuple[type[Exception], ...] = (ray.exceptions.RayError,)
        self.recipe = ray.remote(_Actor).options(
            num_cpus=storer.cores,
            num_gpus=int(storer.device == "cuda"),
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),  # elsewhere, if the node has gone
        )

    def start(self) -> Future[object]:
        self.actor = self.recipe.remote()
        return _future(self.actor.begin.remote(self.storer, self.shared))

    def take(self, sources: Sequence[HashedFile]) -> Future[list[Report]]:
        return _future(self.actor.endings.remote(sources))


@contextmanager
def ray_workers(address: str, plan: Plan, device: str | None, video: Path) -> Iterator[list[RayWorker]]:
    """One worker for each GPU; or, if the cluster has none, for every few cores."""
    if device not in (None, "cpu", "cuda"):
        raise UserError("On a cluster, Ray assigns the GPUs. Pass --device cpu or cuda, or leave it out.")
    # A new name in the store, which a node's own folder of the same path would lack.
    with _connection(address) as nodes, partial_folder(plan.store.root) as proof:
        shared = [proof, video, *(path for paths in plan.weight_files.values() for path in paths)]
        places = share_out({node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}, device)
        if not places:
            raise UserError(f"The cluster has no {'GPU' if device == 'cuda' else 'core'}. Add a node that has one.")
        console.note(f"Using {console.count(len(places), 'worker')} on the cluster's {places[0][1]} devices.")
        yield [RayWorker(Storer(plan, kind, cores), node, shared) for node, kind, cores in places]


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
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Otherwise Ray learns this machine's address from the route to a public one. The node already knows it.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    try:
        if address != "auto":
            _require_listener(address)
        with chdir(Path(__file__).parents[2]):  # workers import from here first, so not from a user's `models`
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


def _future(reference: Any) -> Future[Any]:
    """A worker's own errors, such as a full disk, come back as they were raised."""
    future: Future[Any] = Future()

    def settle(done: Future[Any]) -> None:
        if error := done.exception():
            future.set_exception(getattr(error, "cause", None) or error)
        else:
            future.set_result(done.result())

    reference.future().add_done_callback(settle)
    return future
