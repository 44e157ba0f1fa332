// The source of artifact-v2.f8c, which holds it for cpu-avx2 and sm_90.
!x = tensor<?x40xbf16>
!y = tensor<?x10xbf16>

func.func @linear(%x: !x {f8.name = "x"}) -> (!y {f8.name = "y"}) {
  %w = f8.param "w" : tensor<10x40xbf16>
  %b = f8.param "b" : tensor<10xbf16>
  %y = f8.linear %x, %w, %b {recipe = #f8.recipe<tensorwise,
      input = <scaling = delayed, history = 2>, gemm_grad_input = <high_precision = true>>}
      : (!x, tensor<10x40xbf16>, tensor<10xbf16>) -> !y
  return %y : !y
}
