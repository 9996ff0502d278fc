"""Run every benchmark in turn: python -m benchmarks"""

import subprocess
import sys
from pathlib import Path

names = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))
names.remove("harness")
sys.exit(max(subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]) for name in names))
