"""Print two reports and write them as HTML: a recording from an H200, and a cell run here."""

import sys
from pathlib import Path

from tests.support.kernel import Kernel

RECORDING = Path(__file__).parents[1] / "tests/data/h200/jax-training.xplane.pb.gz"
LOADING = f"import nbprof\ndisplay(nbprof.load({str(RECORDING)!r}))"

SETUP = """
%load_ext nbprof
import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(256, 1024)
        self.mix = nn.Linear(1024, 1024)
        self.head = nn.Linear(1024, 10)

    def forward(self, x):
        x = self.embed(x).relu()
        x = x + self.mix(x).tanh()
        return self.head(x)

model = Net().to(device)
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(8192, 256), torch.randint(10, (8192,)))
loader = torch.utils.data.DataLoader(data, batch_size=256, shuffle=True)
"""

TRAINING = """
%%gpuprofile
for inputs, labels in loader:
    inputs, labels = inputs.to(device), labels.to(device)
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""

PAGE = """<!doctype html>
<meta charset="utf-8"><meta name="color-scheme" content="light dark"><title>nbprof demo</title>
<body style="font-family:system-ui,sans-serif;margin:24px">
"""


def main(page: Path) -> None:
    with Kernel() as kernel:
        kernel.run(SETUP)
        reports = {
            "A JAX training loop, recorded on an NVIDIA H200": kernel.run(LOADING).displays[0],
            "A PyTorch training cell, run on this machine": kernel.run(TRAINING).displays[0],
        }
    for title, report in reports.items():
        print(f"# {title}\n\n{report['text/plain']}\n")
    parts = (f"<h2>{title}</h2>{report['text/html']}" for title, report in reports.items())
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(PAGE + "".join(parts), encoding="utf-8")
    print(f"The reports as the notebook shows them: {page}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
