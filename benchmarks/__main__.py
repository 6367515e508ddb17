"""`python -m benchmarks [NAME ...]` measures, and rewrites those sections of docs/benchmarks.md."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTION = re.compile(r"(<!-- benchmarks/(\w+)\.py -->\n).*?(<!-- end -->)", re.DOTALL)


def measure(name):
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    benchmark = importlib.import_module(f"benchmarks.{name}")
    section = f"\n{benchmark.__doc__.strip()}\n\n{benchmark.figures().strip()}\n\n"
    print(section)

    def replace(found):
        return found[1] + section + found[3] if found[2] == name else found[0]

    PAGE.write_text(SECTION.sub(replace, PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    names = sys.argv[1:] or [found[2] for found in SECTION.finditer(PAGE.read_text("utf-8"))]
    if len(names) == 1:
        measure(names[0])
    else:
        for name in names:  # A process each, so that one's heap does not slow the next.
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
