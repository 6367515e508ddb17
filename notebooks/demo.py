"""The main job with no browser: print a report, and write it as one HTML file."""

import inspector
from inspector import examples

model, tokens = examples.gpt()
report = inspector.profile(model, tokens)
print(report)
report.save("demo.html")
print("\nOpen demo.html for the same report in the viewer.")
