"""Photograph a profiled cell in JupyterLab, for the README: python -m scripts.picture PNG"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.support.browser import chromium, new_page
from tests.support.lab import Notebook, Server

SETUP = """
%load_ext nbprof
import torch
from torch import nn

layers = nn.Flatten(), nn.Linear(3072, 256), nn.ReLU(), nn.Linear(256, 10)
model, criterion = nn.Sequential(*layers), nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.utils.data.TensorDataset(torch.randn(1280, 3, 32, 32), torch.randint(10, (1280,)))
loader = torch.utils.data.DataLoader(data, batch_size=128)
criterion(model(data[:128][0]), data[:128][1]).backward()
optimizer.step()
"""

TRAINING = """
%%gpuprofile
for inputs, labels in loader:
    optimizer.zero_grad()
    loss = criterion(model(inputs), labels)
    loss.backward()
    optimizer.step()
    brightness = sum(inputs.flatten().tolist()) / inputs.numel()
"""


def main(picture):
    if find_spec("simgpu"):
        sys.exit("A simulated GPU's timings must not be published.")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), OMP_NUM_THREADS="1") as server,
        chromium() as browser,
    ):
        server.write("picture.ipynb", SETUP, TRAINING, "")
        page = new_page(browser, [], viewport={"width": 1400, "height": 1700})
        notebook = Notebook(page, server, "picture.ipynb")
        notebook.run(0, 1)
        notebook.timeline(1).wait_for_paint()
        notebook.activate(2)
        notebook.cell(1).screenshot(path=picture)


if __name__ == "__main__":
    main(sys.argv[1])
