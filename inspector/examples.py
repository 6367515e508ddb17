"""Small models to try the inspector on. They have random weights and need no download."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.dropout = nn.Dropout(0.1)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).triu(1)
        scores = (q @ k.mT / q.size(-1) ** 0.5).masked_fill(future, -torch.inf)
        mixed = self.dropout(scores.softmax(-1)) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    """A language model that returns its next-token loss."""

    def __init__(self, vocab: int = 2048, width: int = 128, depth: int = 4, heads: int = 4) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.position = nn.Embedding(1024, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocab, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        context, following = tokens[:, :-1], tokens[:, 1:, None]
        positions = torch.arange(context.size(1), device=tokens.device)
        logits = self.head(self.norm(self.blocks(self.embed(context) + self.position(positions))))
        return -logits.log_softmax(-1).gather(-1, following).mean()


class CNN(nn.Module):
    """An image classifier that returns its loss."""

    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.stages = nn.Sequential(self._stage(3, 32), self._stage(32, 64), self._stage(64, 128))
        self.head = nn.Linear(128, classes)

    @staticmethod
    def _stage(before: int, after: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.GELU(),
            nn.AvgPool2d(2),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.stages(images).mean((2, 3))), labels)


def gpt(batch: int = 8, length: int = 128) -> tuple[GPT, Tensor]:
    """A small GPT and a batch of tokens for it."""
    model = GPT()
    return model, torch.randint(model.embed.num_embeddings, (batch, length + 1))


def cnn(batch: int = 16) -> tuple[CNN, Tensor, Tensor]:
    """A small CNN, with a batch of images and their labels."""
    model = CNN()
    return model, torch.randn(batch, 3, 64, 64), torch.randint(model.head.out_features, (batch,))
