!x = tensor<?x160xbf16>
!w = tensor<160x160xbf16>
func.func @f(%x: !x) -> (!x, tensor<?x2xf32>) {
  %w = f8.param "w" : !w
  %a = f8.linear %x, %w {recipe = #f8.recipe<rowwise>} : (!x, !w) -> !x
  %b = f8.linear %a, %w {recipe = #f8.recipe<rowwise_with_gw_hp>} : (!x, !w) -> !x
  %c = f8.linear %b, %w {recipe = #f8.recipe<blockwise>} : (!x, !w) -> !x
  %y = f8.linear %c, %w {recipe = #f8.recipe<mxfp8>} : (!x, !w) -> !x
  %q, %grid = f8.quantize %x {cast = #f8.cast<granularity = block128x128>}
      : (!x) -> (tensor<?x160xf8E4M3FN>, tensor<?x2xf32>)
  return %y, %grid : !x, tensor<?x2xf32>
}
