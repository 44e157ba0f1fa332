"""Turns what users give as a recipe into the text inside `#f8.recipe<...>`."""

import warnings
from typing import Any

import torch

from f8c._native import Error, check_recipe

_GEMMS = {
    "output": ("input", "weight"),
    "grad_input": ("grad_output", "weight_for_grad_input"),
    "grad_weight": ("grad_output_for_grad_weight", "input_for_grad_weight"),
}
_DTYPES = {torch.float8_e4m3fn: "f8E4M3FN", torch.float8_e5m2: "f8E5M2"}
_GRANULARITIES = {"TENSORWISE": "tensor", "AXISWISE": "row"}


def _from_torchao(config: Any) -> str:
    """Every key is spelled out. Padding and emulation are not choices here."""
    parts = ["tensorwise"]
    for gemm, uses in _GEMMS.items():
        casts = [getattr(config, f"cast_config_{use}") for use in uses]
        is_wide = casts[0].scaling_type.name == "DISABLED"
        for use, cast in zip(uses, casts, strict=True):
            if cast.target_dtype not in _DTYPES:
                raise Error(f"expected e4m3fn or e5m2 for {use}, but got {cast.target_dtype}")
            if cast.scaling_type.name not in ("DYNAMIC", "DELAYED", "DISABLED"):
                raise Error(f"expected dynamic scaling for {use}, but got {cast.scaling_type}")
            scaling = ""
            if cast.scaling_type.name == "DELAYED":  # Only older releases of torchao have it.
                length = config.delayed_scaling_config.history_len
                scaling = f"scaling = delayed, history = {length}, "
            if not is_wide:
                parts.append(
                    f"{use} = <{scaling}dtype = {_DTYPES[cast.target_dtype]}, "
                    f"granularity = {_GRANULARITIES[cast.scaling_granularity.name]}, "
                    f"power_of_two = {str(config.round_scales_to_power_of_2).lower()}>"
                )
        fast = str(getattr(config, f"gemm_config_{gemm}").use_fast_accum).lower()
        key = "high_precision = true" if is_wide else f"fast_accum = {fast}"
        parts.append(f"gemm_{gemm} = <{key}>")
    return ", ".join(parts)


def recipe_text(recipe: object) -> str:
    """Raises Error, with the dialect's own reason, unless the recipe is a valid one."""
    if hasattr(recipe, "cast_config_input"):
        recipe = _from_torchao(recipe)
    if not isinstance(recipe, str):
        raise TypeError(
            f"expected a recipe as a str or a Float8LinearConfig, but got {type(recipe).__name__}"
        )
    for warning in check_recipe(recipe):
        warnings.warn(warning, stacklevel=4)
    return recipe
