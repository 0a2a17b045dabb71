"""A Dask cluster as workers. Its scheduler gives the batches of a lost worker to the others."""

import logging
import time
from concurrent.futures import CancelledError, Future
from typing import Any

from adaptgen.errors import AdaptgenError
from adaptgen.sweeping.engine import Batch
from adaptgen.sweeping.workers import Timed, Workers, timed_batch

_CONNECT_SECONDS = 3
_RECOUNT_SECONDS = 1
_RESUME = "with --out, the same command then resumes"


class Cluster(Workers):
    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, or a distributed.Client that stays open."""
        try:
            from distributed import Client
        except ImportError:
            raise AdaptgenError("a scheduler needs Dask", "pip install 'adaptgen[cluster]'") from None
        self._is_own = not isinstance(scheduler, Client)
        remedy = "give the address that `dask scheduler` prints, such as tcp://HOST:8786, or leave out --scheduler"
        # Given no address, Dask would start a cluster of its own.
        if self._is_own and not (isinstance(scheduler, str) and scheduler.strip()):
            raise AdaptgenError(f"the scheduler is {scheduler!r}", remedy)
        try:
            self._client: Any = scheduler
            if self._is_own:
                self._client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # a wrong port can answer with anything
            reason = (str(error).splitlines() or [type(error).__name__])[0]
            raise AdaptgenError(f"cannot reach a Dask scheduler at {scheduler}: {reason}", remedy) from None
        self._executor = self._client.get_executor(pure=False)
        self._threads, self._counted = -1, -float("inf")

    def count(self) -> int:
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:
            threads = self._ask_threads()
            if not threads and self._threads:
                logging.getLogger("adaptgen").warning("the cluster has no workers, so the sweep waits for some")
            self._threads, self._counted = threads, time.monotonic()
        return max(self._threads, 1)

    def submit(self, batch: Batch) -> Future[Timed]:
        try:
            return self._executor.submit(timed_batch, batch)
        except Exception as error:
            raise self._lost() from error

    def result(self, future: Future[Timed]) -> Timed:
        try:
            return future.result()
        except AdaptgenError as error:
            raise AdaptgenError(f"on a worker, {error.cause}", error.remedy, error.place) from error
        except (CancelledError, OSError) as error:
            raise self._lost() from error
        except Exception as error:
            self._ask_threads()  # as its client closes, Dask can fail a batch with any error
            raise AdaptgenError(
                f"the cluster could not run a batch: {type(error).__name__}: {error}",
                f"check that the scheduler and the workers have this adaptgen, and enough memory; {_RESUME}",
            ) from error

    def close(self) -> None:
        if self._client.status == "running":
            self._executor.shutdown(wait=False)
        if self._is_own:
            self._client.close()

    def _ask_threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise self._lost() from error

    def _lost(self) -> AdaptgenError:
        return AdaptgenError("the Dask scheduler was lost, or it cancelled the sweep", f"start it again; {_RESUME}")
