"""Small mixtures of experts, and steps with a fixed routing."""

import torch
import transformers
from support import DEVICE, HIDDEN, WIDTH, batch, tiny_model
from torch import nn
from torch.distributed.tensor import DTensor
from transformers.integrations.moe import use_experts_implementation

EXPERTS, CHOICES, TOKENS = 4, 2, 24
FAMILIES = {
    "Mixtral": {"num_local_experts": EXPERTS},
    "Qwen3Moe": {"num_experts": EXPERTS, "moe_intermediate_size": HIDDEN},
    "GptOss": {"num_local_experts": EXPERTS},
    "DeepseekV3": {"n_routed_experts": EXPERTS, "moe_intermediate_size": HIDDEN}
    | {"n_group": 2, "topk_group": 1, "first_k_dense_replace": 0, "head_dim": 16}
    | dict.fromkeys(("q_lora_rank", "kv_lora_rank", "v_head_dim"), 16)
    | dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim"), 16),
}


def tiny_moe(family, **options):
    own = FAMILIES[family] | {"num_experts_per_tok": CHOICES, "use_cache": False}
    return tiny_model(family, transformers.AutoModelForCausalLM, **own | options)


def swiglu(self, gate_up):
    gate, up = gate_up.chunk(2, -1)
    return nn.functional.silu(gate) * up


class LoopedExperts(nn.Module):
    """The meaning of Hugging Face's interface, one expert at a time."""

    def __init__(self, config, gate):
        super().__init__()
        self.gate, self.num_experts, self.act_fn = gate, EXPERTS, nn.GELU()

    def add_weights(self):
        first = ("gate_up_proj", 2 * HIDDEN) if self.has_gate else ("up_proj", HIDDEN)
        for name, outputs, inputs in ((*first, WIDTH), ("down_proj", WIDTH, HIDDEN)):
            shape = (inputs, outputs) if self.is_transposed else (outputs, inputs)
            setattr(self, name, nn.Parameter(torch.randn(EXPERTS, *shape) / inputs**0.5))
            if self.has_bias:
                setattr(self, f"{name}_bias", nn.Parameter(torch.randn(EXPERTS, outputs) / 4))

    def _apply_gate(self, gate_up):
        return self.gate(self, gate_up)

    def _apply_post_expert_norm(self, rows, experts):
        return nn.functional.rms_norm(rows, [WIDTH], eps=1e-3) * (1 + experts[:, None])

    def project(self, name, expert, rows):
        weight = getattr(self, name)[expert]
        bias = getattr(self, f"{name}_bias")[expert] if self.has_bias else None
        return nn.functional.linear(rows, weight.T if self.is_transposed else weight, bias)

    def forward(self, x, choices, scores):
        result = torch.zeros_like(x)
        for expert in range(EXPERTS):
            tokens, slots = torch.where(choices == expert)
            rows = self.project("gate_up_proj" if self.has_gate else "up_proj", expert, x[tokens])
            rows = self._apply_gate(rows) if self.has_gate else self.act_fn(rows)
            rows = self.project("down_proj", expert, rows)
            if getattr(self, "has_post_expert_norm", False):
                rows = self._apply_post_expert_norm(rows, torch.full_like(tokens, expert))
            result = result.index_add(0, tokens, (rows * scores[tokens, slots, None]).to(x.dtype))
        return result


@use_experts_implementation
class Experts(LoopedExperts):
    pass


def experts(gate=swiglu, **flags):
    """Behind Hugging Face's interface, with its flags."""
    decorate = use_experts_implementation(**flags)
    cls = decorate(type("Experts", (LoopedExperts,), {})) if flags else Experts
    config = transformers.MixtralConfig()
    config._experts_implementation = "eager"
    module = cls(config, gate)
    module.add_weights()
    return module.to(DEVICE)


def routing(seed=0, tokens=TOKENS, choices=CHOICES, among=EXPERTS):
    """The choices and their weights. With `among` past the experts, some choices mean none."""
    logits, chosen = batch(seed + 50, (tokens, among)).topk(choices)
    return chosen, logits.sigmoid()


def routed_step(module, seed=0, call=None, dtype=torch.float32, **sizes):
    """The result and every gradient, by name."""
    module.zero_grad()
    choices, scores = routing(seed, **sizes)
    x = batch(seed, (len(choices), WIDTH), dtype, spread=3.0 ** (seed % 3)).requires_grad_()
    torch.manual_seed(1)
    y = (module if call is None else call)(x, choices, scores.requires_grad_())
    y.backward(batch(99, y.shape, y.dtype))
    own = {name: each.grad for name, each in module.named_parameters()}
    return {"y": y.detach(), "x": x.grad, "scores": scores.grad} | own


class SortedExperts(nn.Module):
    """Takes rows that are sorted already, and the count of each expert's, as torchtitan's did."""

    def __init__(self):
        super().__init__()
        self.w1, self.w3 = (nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / 6) for _ in "13")
        self.w2 = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / 6)

    def forward(self, x, counts):
        own = self.w1, self.w2, self.w3
        w1, w2, w3 = (each.to_local() if isinstance(each, DTensor) else each for each in own)
        ends, rows = counts.cumsum(0, dtype=torch.int32), x.bfloat16()
        gate = torch._grouped_mm(rows, w1.bfloat16().transpose(-2, -1), offs=ends)
        up = torch._grouped_mm(rows, w3.bfloat16().mT, ends)
        hidden = nn.functional.silu(gate) * up
        return nn.functional.grouped_mm(hidden, w2.bfloat16(), offs=ends).type_as(x)
