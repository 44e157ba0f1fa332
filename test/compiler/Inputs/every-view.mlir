!x = tensor<?x?x8xbf16>
!both = tensor<?x?x16xbf16>
func.func @f(%x: !x, %scale: tensor<?x1x8xf32>) -> !x {
  %gain = f8.param "gain" : tensor<8xf32>
  %w1 = f8.param "w1" : tensor<16x8xbf16>
  %w2 = f8.param "w2" : tensor<8x8xbf16>
  %n = f8.layer_norm %x, %gain, %gain {eps = 1.0e-5} : (!x, tensor<8xf32>, tensor<8xf32>) -> !x
  %scales = f8.broadcast %scale, %n : (tensor<?x1x8xf32>, !x) -> !x
  %scaled = arith.mulf %n, %scales : !x
  %both = f8.linear %scaled, %w1 : (!x, tensor<16x8xbf16>) -> !both
  %a, %b = f8.split %both : (!both) -> (!x, !x)
  %act = f8.gelu %a {approximate = "tanh"} : !x
  %h = arith.mulf %act, %b : !x
  %y = f8.linear %h, %w2 : (!x, tensor<8x8xbf16>) -> !x
  return %y : !x
}
