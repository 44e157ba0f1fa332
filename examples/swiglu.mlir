// The feed-forward half of a small Llama layer: an RMS norm, SwiGLU and a residual.
!tokens = tensor<?x1024xbf16>
!hidden = tensor<?x2816xbf16>
!gain = tensor<1024xbf16>
!widen = tensor<2816x1024xbf16>
!narrow = tensor<1024x2816xbf16>

func.func @swiglu(%x: !tokens {f8.name = "x"}) -> (!tokens {f8.name = "y"}) {
  %gain = f8.param "norm.weight" : !gain
  %normed = f8.rms_norm %x, %gain {eps = 1.0e-5} : (!tokens, !gain) -> !tokens

  %gate_weight = f8.param "gate.weight" : !widen
  %up_weight = f8.param "up.weight" : !widen
  %gate = f8.linear %normed, %gate_weight : (!tokens, !widen) -> !hidden
  %up = f8.linear %normed, %up_weight : (!tokens, !widen) -> !hidden
  %open = f8.silu %gate : !hidden
  %gated = arith.mulf %open, %up : !hidden

  %down_weight = f8.param "down.weight" : !narrow
  %down = f8.linear %gated, %down_weight : (!hidden, !narrow) -> !tokens
  %y = arith.addf %x, %down : !tokens
  return %y : !tokens
}
