"""Writes a model of Llama feed-forward blocks in a row."""

BLOCK = """
  %gain{i} = f8.param "gain{i}" : !gain
  %gate_w{i} = f8.param "gate{i}" : !widen
  %up_w{i} = f8.param "up{i}" : !widen
  %down_w{i} = f8.param "down{i}" : !narrow
  %n{i} = f8.rms_norm %x{i}, %gain{i} {{eps = 1.0e-5}} : (!x, !gain) -> !x
  %gate{i} = f8.linear %n{i}, %gate_w{i} : (!x, !widen) -> !h
  %up{i} = f8.linear %n{i}, %up_w{i} : (!x, !widen) -> !h
  %open{i} = f8.silu %gate{i} : !h
  %h{i} = arith.mulf %open{i}, %up{i} : !h
  %down{i} = f8.linear %h{i}, %down_w{i} : (!h, !narrow) -> !x
  %x{next} = arith.addf %x{i}, %down{i} : !x"""


def model_text(blocks: int, width: int, hidden: int | None = None) -> str:
    hidden = hidden or width * 7 // 2
    body = "".join(BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    return f"""!x = tensor<?x{width}xbf16>
!h = tensor<?x{hidden}xbf16>
!gain = tensor<{width}xbf16>
!widen = tensor<{hidden}x{width}xbf16>
!narrow = tensor<{width}x{hidden}xbf16>
func.func @blocks(%x0: !x) -> !x {{{body}
  return %x{blocks} : !x
}}
"""
