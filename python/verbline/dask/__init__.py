"""Dask's comm back end for the scheme `verbline://`. Dask finds it through an entry point."""

from ._backend import VerblineBackend, VerblineConnector, VerblineListener
from ._comm import VerblineComm

__all__ = ["VerblineBackend", "VerblineComm", "VerblineConnector", "VerblineListener"]
