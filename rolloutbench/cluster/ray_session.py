"""Joins the Ray cluster that the user names, or starts one that stays on this machine."""

import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutbench.errors import InputError
from rolloutbench.workers import hardware

if TYPE_CHECKING:
    from rolloutbench.cluster.ray_workers import RayRequest

LOCAL = "local"
_REACH_S = 5.0
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_AUTO_CONNECT": "0"}
_WORKER = {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def check(address: str | None) -> str:
    """Ray itself retries an unreachable address for minutes, so it is tried here first."""
    if find_spec("ray") is None:
        raise InputError('--cluster ray needs Ray; in a clone, run: pip install ".[ray]"')
    if address is None:
        raise InputError(
            "--cluster ray needs --ray-address: HOST:PORT of your cluster's head, or `local` to "
            "start one on this machine"
        )
    if address == LOCAL:
        return address
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise InputError(
            f'--ray-address "{address}" is neither HOST:PORT nor `local`. Run rolloutbench on a '
            "node of the cluster, with the address that `ray start --head` printed"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _REACH_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"no Ray cluster answers at {address} ({error}); check `ray status`, or use "
            "--ray-address local"
        ) from None
    return address


@contextmanager
def session(address: str, workers: int, gpus_each: int) -> Iterator[list["RayRequest"]]:
    """What each of the worker groups needs that the cluster has room for now; one at least."""
    os.environ.update(_QUIET)
    if address == LOCAL or address.startswith(("127.", "localhost")):
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray takes the outward address
    import ray

    from rolloutbench.cluster.ray_workers import RayRequest

    environment, host = dict(_WORKER), None
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with tempfile.TemporaryDirectory() as home:
        try:
            if address == LOCAL:
                # Without this file in its home, a head asks cloud metadata addresses where it is.
                (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
                # Ray would keep its token in that home, where this process's next head finds none.
                os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
                environment["HOME"], host = str(Path.home()), "127.0.0.1"
                with _home(home):
                    ray.init(
                        address=LOCAL,
                        num_cpus=max(len(hardware.cores()), workers),
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                    )
            else:
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"Ray at {address} could not be joined: {error}") from None
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray's would end the run at once
            signal.signal(signal.SIGTERM, on_sigterm)
        try:
            bundles = worker_groups(
                ray.cluster_resources(), ray.available_resources(), workers, gpus_each
            )
            yield [RayRequest(workers, bundle, environment, host) for bundle in bundles]
        finally:
            ray.shutdown()


@contextmanager
def _home(folder: str) -> Iterator[None]:
    own, os.environ["HOME"] = str(Path.home()), folder
    try:
        yield
    finally:
        os.environ["HOME"] = own


def worker_groups(
    total: Mapping[str, float], free: Mapping[str, float], workers: int, gpus_each: int
) -> list[dict[str, float]]:
    """A bundle for each worker group. All have the commonest type of GPU, so that seeds compare."""
    bundle: dict[str, float] = {"CPU": 1}
    if total.get("GPU"):
        bundle["GPU"] = gpus_each
    unit = "GPU" if "GPU" in bundle else "CPU"
    if total.get(unit, 0) < workers * bundle[unit]:
        raise InputError(
            f"The study needs {workers * bundle[unit]:.0f} {unit}s, and the Ray cluster has "
            f"{total.get(unit, 0):.0f}. Lower --devices, or emulate them with --clock virtual"
        )
    room = min(free.get(name, 0) // (amount * workers) for name, amount in bundle.items())
    types = [name for name in total if name.startswith("accelerator_type:")]
    if unit == "GPU" and len(types) > 1:
        # Ray counts nodes of a type, not GPUs, so how many groups fit on one type is unknown.
        bundle[max(types, key=total.__getitem__)], room = 0.001, 1
    return [bundle] * max(1, int(room))
