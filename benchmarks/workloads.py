"""The models behind the published figures: random weights, train mode, float32.

Each function returns `(model, inputs)`, and `model(**inputs).loss` is the scalar to differentiate.
"""

import torch
import transformers as hf


def _language_batch(vocab):
    tokens = torch.randint(vocab, (2, 256))
    return {"input_ids": tokens, "labels": tokens, "use_cache": False}


def _image_batch(size):
    return {"pixel_values": torch.randn(size, 3, 224, 224), "labels": torch.arange(size) % 2}


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config()).train(), _language_batch(50257)


def bert():
    inputs = {"input_ids": torch.randint(3000, (4, 128)), "labels": torch.arange(4) % 2}
    return hf.BertForSequenceClassification(hf.BertConfig()).train(), inputs


def resnet50():
    return hf.ResNetForImageClassification(hf.ResNetConfig()).train(), _image_batch(4)


def llama():
    config = hf.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=12,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return hf.LlamaForCausalLM(config).train(), _language_batch(49152)


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig()).train(), _image_batch(2)


WORKLOADS = {"GPT-2": gpt2, "BERT": bert, "ResNet-50": resnet50, "Llama": llama, "ViT": vit}


class Unrolled(torch.nn.Module):
    """An `RNNCell` stepped along a sequence: six tiny nodes a step, the worst case for overhead."""

    def __init__(self, width=32):
        super().__init__()
        self.cell = torch.nn.RNNCell(width, width)

    def forward(self, sequence):
        state = None
        for step in sequence:
            state = self.cell(step, state)
        return state.sum()


def rnn(steps=10_000):
    return Unrolled(), {"sequence": torch.randn(steps, 4, 32)}
