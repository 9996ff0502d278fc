"""Profile a training cell in a real kernel, print the report and write it as HTML."""

import sys
from pathlib import Path

from tests.support.kernel import Kernel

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
        (report,) = kernel.run(TRAINING).displays
    print(report["text/plain"])
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(PAGE + report["text/html"], encoding="utf-8")
    print(f"\nThe report as the notebook shows it: {page}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
