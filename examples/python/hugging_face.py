"""Tessel's attention in Hugging Face transformers: import this, then use `attn_implementation="tessel"`.

Run as a script, it compares the logits of small random models with those of the library's own attention.
"""

import sys
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

import tessel

# The outputs have the heads inside the positions, as transformers wants them.
OPS = tessel.compile("""
fn limited(x, Capped, cap) = where(Capped, cap * tanh(x / cap), x)

op plain<T = bf16, Causal = true, Capped = false>(
    Q: T[B, H, M, D], K: T[B, G, N, D], V: T[B, G, N, E], scale: f32, cap: f32) -> (O: T[B, M, H, E]) {
  require H % G == 0
  R = H // G
  fn seen(i, j) = not Causal or j <= i
  s[b,h,i,j] = limited(scale * sum[d] Q[b,h,i,d] * K[b,h // R,j,d], Capped, cap)
  l[b,h,i]   = logsumexp[j if seen(i, j)] s[b,h,i,j]
  O[b,i,h,e] = sum[j if seen(i, j)] exp(s[b,h,i,j] - l[b,h,i]) * V[b,h // R,j,e]
}

op masked<T = bf16, Capped = false>(
    Q: T[B, H, M, D], K: T[B, G, N, D], V: T[B, G, N, E], Seen: bool[B, M, N], scale: f32, cap: f32) -> (O: T[B, M, H, E]) {
  require H % G == 0
  R = H // G
  s[b,h,i,j] = limited(scale * sum[d] Q[b,h,i,d] * K[b,h // R,j,d], Capped, cap)
  l[b,h,i]   = logsumexp[j if Seen[b,i,j]] s[b,h,i,j]
  O[b,i,h,e] = sum[j if Seen[b,i,j]] exp(s[b,h,i,j] - l[b,h,i]) * V[b,h // R,j,e]
}
""")


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    dropout: float = 0.0,
    **others: Any,
) -> tuple[Tensor, None]:
    """Padding and sliding windows arrive in the mask, which is None where causality says it all."""
    if dropout or others.get("s_aux") is not None or others.get("position_bias") is not None:
        raise NotImplementedError("this attention has no dropout, sinks or position bias")
    scalars = (query.shape[3] ** -0.5 if scaling is None else scaling, softcap or 1.0)
    if attention_mask is None:
        causal = query.shape[2] > 1 and (
            getattr(module, "is_causal", True) if is_causal is None else is_causal
        )
        return OPS.plain(query, key, value, *scalars, Causal=bool(causal), Capped=bool(softcap)), None
    if attention_mask.dtype != torch.bool or attention_mask.shape[1] != 1:
        raise NotImplementedError("this attention takes one mask of bools for all heads")
    seen = attention_mask[:, 0].expand(query.shape[0], query.shape[2], key.shape[2])
    return OPS.masked(query, key, value, seen, *scalars, Capped=bool(softcap)), None


transformers.AttentionInterface.register("tessel", attention)
AttentionMaskInterface.register("tessel", sdpa_mask)

MODELS = ("llama", "qwen2", "qwen3", "glm4", "gemma2", "vit")


def build(name: str, device: str, full_width: bool = False) -> tuple[Any, dict[str, Tensor]]:
    """A model of a few layers with random weights, in bf16, and a batch for it."""
    heads, head_size, length = (
        (32, 128, 2048) if full_width else (4, 64, 150) if device == "cuda" else (4, 16, 12)
    )
    torch.manual_seed(0)
    kind: Any = transformers.AutoModelForCausalLM
    # Weights this large give scores of a few units, so that the softmax and the cap matter.
    width = 1024 if name == "vit" and full_width else heads * head_size
    shape: dict[str, Any] = {"hidden_size": width, "initializer_range": 1.2 * width**-0.5}
    shape |= {"num_hidden_layers": 4 if full_width else 2, "intermediate_size": 3 * width}
    if name == "vit":
        kind, side = (
            transformers.AutoModelForImageClassification,
            384 if full_width else 16 * round(length**0.5),
        )
        shape |= {"num_attention_heads": 16 if full_width else heads, "image_size": side, "num_labels": 100}
        inputs = {
            "pixel_values": torch.randn(32 if full_width else 3, 3, side, side, device=device).bfloat16()
        }
    else:
        shape |= {
            "num_attention_heads": heads,
            "num_key_value_heads": max(heads // 4, 2),
            "head_dim": head_size,
        }
        shape |= {"vocab_size": 512, "pad_token_id": 0, "eos_token_id": 1}
        inputs = {"input_ids": torch.randint(512, (3, length), device=device)}
    if name == "gemma2":
        shape |= {
            "sliding_window": length // 2,
            "attn_logit_softcapping": 2.0,
            "query_pre_attn_scalar": head_size,
        }
    with torch.device(device):
        model = kind.from_config(transformers.AutoConfig.for_model(name, **shape), dtype=torch.bfloat16)
    return model.eval(), inputs


@torch.no_grad()
def logits(model: Any, inputs: dict[str, Tensor], implementation: str) -> dict[str, Tensor]:
    """In prefill, for a batch padded at either end, and for three steps of cached decoding after each."""
    model.set_attn_implementation(implementation)
    if "input_ids" not in inputs:
        return {"prefill": model(inputs["pixel_values"].to(model.dtype)).logits.float()}
    tokens, found = inputs["input_ids"], {}
    prompt = tokens.shape[1] - 3
    padding = torch.ones_like(tokens, dtype=torch.bool)
    padding[0, : prompt // 3] = padding[1, prompt - 2 : prompt] = False
    for case, mask in (("", torch.ones_like(padding)), ("padded ", padding)):
        output = model(tokens[:, :prompt], attention_mask=mask[:, :prompt], use_cache=True)
        found[case + "prefill"], steps = output.logits[mask[:, :prompt]].float(), []
        for t in range(prompt, tokens.shape[1]):
            output = model(
                tokens[:, t, None], attention_mask=mask[:, : t + 1], past_key_values=output.past_key_values
            )
            steps.append(output.logits.float())
        found[case + "decoding"] = torch.cat(steps, 1)
    return found


def compare(name: str, device: str) -> dict[str, tuple[float, float]]:
    """How far Tessel's logits and the library's own lie from those of the same model in f32."""
    model, inputs = build(name, device)
    ours, theirs = logits(model, inputs, "tessel"), logits(model, inputs, "eager")
    exact = logits(model.float(), inputs, "eager")

    def error(found: Tensor, wanted: Tensor) -> float:
        return float((found - wanted).norm() / wanted.norm())

    return {case: (error(ours[case], exact[case]), error(theirs[case], exact[case])) for case in exact}


if __name__ == "__main__":
    for model_name in sys.argv[1:] or MODELS:
        for title, errors in compare(model_name, "cuda" if torch.cuda.is_available() else "cpu").items():
            print(f"{model_name:7} {title:16} error {errors[0]:.4f} with Tessel, {errors[1]:.4f} without")
