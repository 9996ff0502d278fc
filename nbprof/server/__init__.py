"""The Jupyter server extension behind the GPU side panel."""

from __future__ import annotations

from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join

from nbprof.server.route import DevicesHandler, SharedReading


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: ServerApp) -> None:
    """Add the devices route. The NVML worker does not start until the first request."""
    url = url_path_join(server.base_url, "nbprof", "devices")
    server.web_app.add_handlers(".*$", [(url, DevicesHandler, {"reading": SharedReading()})])
