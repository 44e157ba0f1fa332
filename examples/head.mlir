// Llama 3's last norm, its head and its loss.
!x = tensor<?x4096xbf16>
!gain = tensor<4096xbf16>
!w = tensor<128256x4096xbf16>

func.func @head(%x: !x {f8.name = "x"}, %labels: tensor<?xi64> {f8.name = "labels"})
    -> (tensor<f32> {f8.name = "loss"}) {
  %gain = f8.param "model.norm.weight" : !gain
  %w = f8.param "lm_head.weight" : !w
  %n = f8.rms_norm %x, %gain {eps = 1.0e-5} : (!x, !gain) -> !x
  %loss = f8.linear_cross_entropy %n, %w, %labels {recipe = #f8.recipe<delayed>}
      : (!x, !w, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}
