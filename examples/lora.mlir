// LoRA on a float8 base: y = x W^T + 2 (x A^T) B^T. W stays as a checkpoint has
// it, in e4m3 with a scale for each block of 128 x 128. Only A and B are trained.
#base = #f8.recipe<blockwise>
#adapter = #f8.recipe<none>

!x = tensor<?x1024xbf16>
!low = tensor<?x16xbf16>
!y = tensor<?x768xbf16>
!codes = tensor<768x1024xf8E4M3FN>
!scales = tensor<6x8xf32>
!w = tensor<768x1024xbf16>

func.func @lora(%x: !x {f8.name = "x"}) -> (!y {f8.name = "y"}) {
  %codes = f8.param "proj.weight" {frozen} : !codes
  %scales = f8.param "proj.weight_scale_inv" {frozen} : !scales
  %a = f8.param "proj.lora_A.weight" : tensor<16x1024xf32>
  %b = f8.param "proj.lora_B.weight" : tensor<768x16xf32>

  %w = f8.dequantize %codes, %scales : (!codes, !scales) -> !w
  %base = f8.linear %x, %w {recipe = #base} : (!x, !w) -> !y

  %down = f8.linear %x, %a {recipe = #adapter} : (!x, tensor<16x1024xf32>) -> !low
  %up = f8.linear %down, %b {recipe = #adapter} : (!low, tensor<768x16xf32>) -> !y
  %two = arith.constant 2.0 : f32
  %alpha = f8.broadcast %two, %up : (f32, !y) -> !y
  %update = arith.mulf %alpha, %up : !y
  %y = arith.addf %base, %update : !y
  return %y : !y
}
