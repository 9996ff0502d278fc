"""Serves GET nbprof/devices: the GPUs of the server's host. A busy kernel cannot stall it."""

from __future__ import annotations

import asyncio
import math
import socket
import time
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import authenticated

from nbprof.gpu.live import live_reading

_FRESH_SECONDS = 0.5
_RETRY_SECONDS = 10
"""The wait after a read finds no GPU or fails, since each try can cost a new worker process."""


class SharedReading:
    """Caches one reading for all clients. Reads run one at a time, off the event loop."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._reply: dict[str, Any] = {}
        self._stale_at = -math.inf

    async def get(self) -> dict[str, Any]:
        async with self._lock:
            if time.monotonic() >= self._stale_at:
                reading = await asyncio.to_thread(live_reading)
                self._reply = {"host": socket.gethostname(), **reading}
                seconds = _FRESH_SECONDS if reading["devices"] else _RETRY_SECONDS
                self._stale_at = time.monotonic() + seconds
            return self._reply


class DevicesHandler(APIHandler):
    auth_resource = "nbprof"
    _track_activity = False  # An open panel must not keep an idle server from being culled.

    def initialize(self, reading: SharedReading) -> None:
        self._reading = reading

    @authenticated
    @authorized
    async def get(self) -> None:
        await self.finish(await self._reading.get())
