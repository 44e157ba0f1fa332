!x = tensor<?x32xbf16>
!heads = tensor<?x2x16xbf16>
!half = tensor<?x2x8xbf16>
!w = tensor<20x32xbf16>
func.func @f(%x: !x, %cos: tensor<?x1x16xbf16> {f8.frozen}, %labels: tensor<?xi32>) -> tensor<f32> {
  %gain = f8.param "gain" : tensor<16xf32>
  %w = f8.param "w" : !w
  %heads = f8.reshape %x : (!x) -> !heads
  %n = f8.rms_norm %heads, %gain {eps = 1.0e-5} : (!heads, tensor<16xf32>) -> !heads
  %a, %b = f8.split %n : (!heads) -> (!half, !half)
  %swapped = f8.concat %b, %a : (!half, !half) -> !heads
  %cosines = f8.broadcast %cos, %n : (tensor<?x1x16xbf16>, !heads) -> !heads
  %turned = arith.mulf %swapped, %cosines : !heads
  %joined = f8.reshape %turned : (!heads) -> !x
  %loss = f8.linear_cross_entropy %joined, %w, %labels : (!x, !w, tensor<?xi32>) -> tensor<f32>
  return %loss : tensor<f32>
}
