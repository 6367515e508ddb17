"""The command on training frameworks, with gradient accumulation and a loss scaler."""

import subprocess
import sys

import pytest

import inspector
from tests.support.allocator import graph_bytes
from tests.support.architectures import DECODER

HUGGING_FACE = f"""
import torch, transformers as hf

model = hf.MistralForCausalLM(hf.MistralConfig(**{DECODER}))
rows = [{{"input_ids": row, "labels": row}} for row in torch.randint(3, 128, (16, 16))]
settings = hf.TrainingArguments(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True, report_to=[]
)
trainer = hf.Trainer(model, settings, train_dataset=rows)
trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
trainer.train()
print("trained to the end")
"""

LIGHTNING = """
import lightning, torch
from lightning.pytorch.plugins import MixedPrecision
from torch import nn

class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 256), nn.Tanh())

    def training_step(self, batch):
        return self.net(batch).sum()

    def validation_step(self, batch):
        self.net(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

batches = torch.utils.data.DataLoader(torch.randn(256, 64), batch_size=32)
lightning.Trainer(
    max_epochs=1, accumulate_grad_batches=2, accelerator="cpu", logger=False,
    plugins=MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu")),
).fit(Task(), batches, batches)
print("trained to the end")
"""


def third_step(script, folder):
    (folder / "train.py").write_text(script)
    command = "-m inspector run --step 3 --output step.json train.py".split()
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "trained to the end" not in done.stdout
    report = inspector.load(folder / "step.json")
    assert report.problems == () and report.environment["training"] is True
    return report


def test_hugging_face_trainer(tmp_path):
    pytest.importorskip("accelerate")
    from tests.support.architectures import ARCHITECTURES

    report = third_step(HUGGING_FACE, tmp_path)
    function, arguments = ARCHITECTURES["MistralForCausalLM"]()
    # The trainer adds a few scalars: the token count and the loss scale.
    assert report.activation_bytes == pytest.approx(
        graph_bytes(lambda: function(*arguments)), abs=32
    )
    assert "model.layers.1.mlp" in {node.module for node in report.nodes}


def test_lightning(tmp_path):
    pytest.importorskip("lightning")
    report = third_step(LIGHTNING, tmp_path)
    half_precision_input_and_output = 2 * 32 * (64 + 256)
    assert report.activation_bytes == pytest.approx(half_precision_input_and_output, abs=32)
    assert [node.module for node in report.nodes if node.name == "TanhBackward0"] == ["1"]
