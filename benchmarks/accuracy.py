"""The truth is what the CPU allocator holds after forward, and at its fullest over forward and
backward (`tests/support/allocator.py`). Each other column is the difference from it. The simulated
peak is the one that `fit` uses. Times are the CPU time of one call. The 70B Llama is built on the
meta device and estimated in a new process, whose peak resident memory includes torch itself.
"""

import time

import torch
import transformers as hf

import inspector
from benchmarks.timing import in_new_process, peak_resident, table
from benchmarks.workloads import WORKLOADS
from inspector.graph.sizes import format_bytes
from tests.support.allocator import allocation, graph_bytes


def _timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), f"{time.process_time() - start:.1f} s"


def _off(measured, truth):
    if abs(measured - truth) < 1024:
        return "exact" if measured == truth else f"{measured - truth:+} B"
    return f"{measured / truth - 1:+.2%}"


def _rows(name, model, inputs):
    saved = graph_bytes(lambda: model(**inputs).loss)
    peak = allocation(lambda: model(**inputs).loss.backward()).peak
    model.zero_grad()
    _, step_time = _timed(lambda: model(**inputs).loss.backward())
    model.zero_grad()
    profile, profile_time = _timed(inspector.profile, model, **inputs)
    estimate, estimate_time = _timed(inspector.estimate, model, **inputs)
    simulated = inspector.fit(model, lambda n: inputs, "1 TiB").peak_bytes

    def batch(n):
        return {
            k: v[:1].expand(n, *v.shape[1:]).clone() if torch.is_tensor(v) else v
            for k, v in inputs.items()
        }

    fit, fit_time = _timed(inspector.fit, model, batch, "24 GiB")
    reports = inspector.inspect(model, **inputs), estimate
    accuracy = (
        name,
        format_bytes(saved),
        *(_off(report.activation_bytes, saved) for report in reports),
        format_bytes(peak),
        _off(profile.peak_bytes, peak),
        _off(simulated, peak),
    )
    return accuracy, (name, step_time, profile_time, estimate_time, f"{fit_time} (n = {fit.n})")


def _largest_llama(length):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(
            hf.LlamaConfig(**sizes, **heads, max_position_embeddings=length)
        )
    tokens = torch.zeros(1, length, dtype=torch.long)
    report, seconds = _timed(inspector.estimate, model, tokens, labels=tokens, use_cache=False)
    return format_bytes(report.activation_bytes), seconds, format_bytes(peak_resident()), "1 GB"


def figures():
    llama = in_new_process(_largest_llama, 4096)
    accuracy, times = zip(
        *(_rows(name, *build()) for name, build in WORKLOADS.items()), strict=True
    )
    header = ["Model", "Saved", "`inspect`", "`estimate`", "Peak", "`profile`", "Simulated peak"]
    targets = ["Target", "", "exact", "±1%", "", "±2%", "±5%"]
    return "\n\n".join(
        [
            table(header, [*accuracy, targets]),
            table(
                ["Model", "Plain step", "`profile`", "`estimate`", "`fit` of a batch in 24 GiB"],
                times,
            ),
            table(["70B Llama, 4,096 tokens", "`estimate`", "Peak resident", "Target"], [llama]),
        ]
    )
