"""Small versions of public architectures. `ARCHITECTURES[name]()` gives `(function, arguments)`."""

from functools import partial

import pytest
import torch
from torch import nn

ARCHITECTURES = {}

WIDTHS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
ENCODER = {**WIDTHS, "num_attention_heads": 4, "vocab_size": 128}
DECODER = {**ENCODER, "num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
SEQ2SEQ = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
    "d_model": 32,
    "vocab_size": 128,
    "pad_token_id": 0,
    "decoder_start_token_id": 1,
}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": 128}


def tokens():
    return torch.randint(3, 128, (2, 16))


def text():
    return {"input_ids": tokens(), "labels": tokens()}


def images():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}


def _loss(model, inputs):
    return model(**inputs).loss


def _transformers(name, inputs, settings):
    model = getattr(pytest.importorskip("transformers"), name)
    return _loss, (model(model.config_class(**settings)).train(), inputs())


def transformers(name, inputs=text, **settings):
    ARCHITECTURES[name] = partial(_transformers, name, inputs, settings)


for _name in ("Mistral", "Qwen2", "Phi3", "GPTNeoX", "Olmo2", "Cohere"):
    transformers(f"{_name}ForCausalLM", **DECODER)
for _name in ("Roberta", "Electra", "Albert", "DebertaV2", "ModernBert"):
    transformers(f"{_name}ForMaskedLM", **ENCODER, pad_token_id=0)
transformers("Gemma2ForCausalLM", **DECODER, head_dim=8)
transformers("MixtralForCausalLM", **DECODER, num_local_experts=4)
transformers("OPTForCausalLM", **ENCODER, ffn_dim=64, word_embed_proj_dim=32, use_cache=False)
transformers("BloomForCausalLM", hidden_size=32, n_head=4, vocab_size=128, use_cache=False)
transformers(
    "MambaForCausalLM", hidden_size=32, num_hidden_layers=2, vocab_size=128, use_cache=False
)
transformers("T5ForConditionalGeneration", **T5, decoder_start_token_id=0)
transformers("BartForConditionalGeneration", **SEQ2SEQ)
transformers(
    "WhisperForConditionalGeneration",
    lambda: {"input_features": torch.randn(2, 80, 64), "labels": tokens()},
    **SEQ2SEQ,
    max_source_positions=32,
)
transformers(
    "Wav2Vec2ForCTC",
    lambda: {"input_values": torch.randn(2, 8000), "labels": tokens()[:, :4]},
    **ENCODER,
    conv_dim=(16,) * 7,
    mask_time_prob=0.0,
    layerdrop=0.0,
)
transformers("ConvNextForImageClassification", images, hidden_sizes=[8] * 4, depths=[1] * 4)
transformers("MobileNetV2ForImageClassification", images, depth_multiplier=0.25)
transformers(
    "SwinForImageClassification",
    images,
    image_size=32,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=4,
)


def _squared_output(model, x):
    output = model(x)
    return (output[0] if isinstance(output, tuple) else output).square().mean()


def _timm(name, size):
    model = pytest.importorskip("timm").create_model(name, num_classes=4)
    return _squared_output, (model.train(), torch.randn(2, 3, size, size))


for _name in ("efficientnet_b0", "densenet121", "regnety_002", "mobilevit_xxs", "nf_regnet_b0"):
    ARCHITECTURES[f"timm_{_name}"] = partial(_timm, _name, 64)


def architecture(build):
    ARCHITECTURES[build.__name__] = build
    return build


@architecture
def lora():
    peft = pytest.importorskip("peft")
    function, (model, inputs) = ARCHITECTURES["MistralForCausalLM"]()
    settings = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], lora_dropout=0.1)
    return function, (peft.get_peft_model(model, settings), inputs)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = self._block(3, 8), self._block(8, 16), self._block(16, 8)
        self.widen = nn.ConvTranspose2d(16, 8, 2, 2)

    @staticmethod
    def _block(before, after):
        convolution = nn.Conv2d(before, after, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(convolution, nn.GroupNorm(4, after), nn.SiLU(inplace=True))

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(nn.functional.max_pool2d(skip, 2))
        return self.up(torch.cat([self.widen(low), skip], 1))


@architecture
def unet():
    return _squared_output, (UNet(), torch.randn(2, 3, 32, 32))


@architecture
def stacked_lstm():
    return _squared_output, (nn.LSTM(16, 32, 2, dropout=0.1), torch.randn(24, 4, 16))


@architecture
def bidirectional_gru():
    return _squared_output, (nn.GRU(16, 32, bidirectional=True), torch.randn(24, 4, 16))


@architecture
def torch_transformer():
    model = nn.Transformer(32, 4, 2, 2, 64, batch_first=True)
    return (lambda model, x: model(x, x).square().mean()), (model, torch.randn(2, 16, 32))


@architecture
def critic_with_gradient_penalty():
    def loss(critic, x):
        score = critic(x).sum()
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
        return score + (slope.flatten(1).norm(dim=1) - 1).square().mean()

    layers = nn.Conv2d(3, 8, 4, 2), nn.LeakyReLU(0.2, True), nn.AvgPool2d(2), nn.Conv2d(8, 1, 3)
    return loss, (nn.Sequential(*layers), torch.randn(4, 3, 32, 32, requires_grad=True))
