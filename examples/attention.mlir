// The queries and keys of a layer like Qwen3's: a projection, a norm for each head, and RoPE.
// Both have 32 heads of 128, and go through one function.
!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
!gain = tensor<128xbf16>
!heads = tensor<?x32x128xbf16>
!half = tensor<?x32x64xbf16>
!angles = tensor<?x1x128xbf16>

func.func private @project(%x: !x, %w: !w, %gain: !gain, %cos: !angles, %sin: !angles) -> !heads {
  %y = f8.linear %x, %w : (!x, !w) -> !x
  %heads = f8.reshape %y : (!x) -> !heads
  %n = f8.rms_norm %heads, %gain {eps = 1.0e-6} : (!heads, !gain) -> !heads

  %first, %second = f8.split %n : (!heads) -> (!half, !half)
  %negated = arith.negf %second : !half
  %rotated = f8.concat %negated, %first : (!half, !half) -> !heads
  %cosines = f8.broadcast %cos, %n : (!angles, !heads) -> !heads
  %sines = f8.broadcast %sin, %n : (!angles, !heads) -> !heads
  %along = arith.mulf %n, %cosines : !heads
  %across = arith.mulf %rotated, %sines : !heads
  %turned = arith.addf %along, %across : !heads
  return %turned : !heads
}

func.func @attention(%x: !x {f8.name = "x"}, %cos: !angles {f8.name = "cos", f8.frozen},
                     %sin: !angles {f8.name = "sin", f8.frozen})
    -> (!heads {f8.name = "q"}, !heads {f8.name = "k"})
    attributes {f8.recipe = #f8.recipe<delayed>} {
  %wq = f8.param "q_proj.weight" : !w
  %wk = f8.param "k_proj.weight" : !w
  %gq = f8.param "q_norm.weight" : !gain
  %gk = f8.param "k_norm.weight" : !gain
  %q = call @project(%x, %wq, %gq, %cos, %sin) : (!x, !w, !gain, !angles, !angles) -> !heads
  %k = call @project(%x, %wk, %gk, %cos, %sin) : (!x, !w, !gain, !angles, !angles) -> !heads
  return %q, %k : !heads, !heads
}
