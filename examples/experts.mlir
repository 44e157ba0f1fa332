// A mixture of 8 SwiGLU experts, of which each token takes 2. The caller's router gives each token's
// choices and their weights.
!tokens = tensor<?x256xbf16>
!choices = tensor<?x2xi64>
!order = tensor<?x2xi32>
!ends = tensor<8xi32>
!weights = tensor<?x2x1xbf16>
!rows = tensor<?x2x256xbf16>
!both = tensor<?x2x256xbf16>
!hidden = tensor<?x2x128xbf16>

func.func @experts(%x: !tokens {f8.name = "x"}, %choices: !choices {f8.name = "choices"},
                   %weights: !weights {f8.name = "weights"}) -> (!tokens {f8.name = "y"}) {
  %w_in = f8.param "gate_up_proj" : tensor<8x256x256xbf16>
  %w_out = f8.param "down_proj" : tensor<8x256x128xbf16>

  %ends, %order = f8.route %choices : (!choices) -> (!ends, !order)
  %rows = f8.dispatch %x, %order : (!tokens, !order) -> !rows
  %both = f8.grouped_linear %rows, %w_in, %ends : (!rows, tensor<8x256x256xbf16>, !ends) -> !both
  %gate, %up = f8.split %both : (!both) -> (!hidden, !hidden)
  %opened = f8.silu %gate : !hidden
  %hidden = arith.mulf %opened, %up : !hidden

  // Weighting the rows before the second layer spares backward that layer's output.
  %sorted = f8.dispatch %weights, %order : (!weights, !order) -> !weights
  %spread = f8.broadcast %sorted, %hidden : (!weights, !hidden) -> !hidden
  %weighted = arith.mulf %hidden, %spread : !hidden
  %out = f8.grouped_linear %weighted, %w_out, %ends
      : (!hidden, tensor<8x256x128xbf16>, !ends) -> !rows
  %y = f8.combine %out, %order : (!rows, !order) -> !tokens
  return %y : !tokens
}
