// Names with quotes, line ends, comment ends, a zero byte and a spreadsheet's formula sign.
// RUN: rm -rf %t && mkdir %t && cd %t

// No name reaches generated code or a profile, so none can break them.
// RUN: %if cpu %{ f8c compile %s --emit llvm | not grep -a weird %}
// RUN: %if cuda %{ f8c compile %s --emit cuda | not grep -a weird %}
// RUN: f8c profile p --model %s --tokens 1 --samples 1 --out-filename p.csv
// RUN: not grep -a weird p.csv p_float8.json p_bfloat16.json

// JSON, SVG and safetensors keep them.
// RUN: f8c explain %s --json | %python -m json.tool | FileCheck %s
// RUN: f8c bench model %s --tokens 1 --samples 1 --plot plot.svg --out-filename step.csv
// RUN: not grep -a weird step.csv
// RUN: %python -c "import xml.dom.minidom as x; print(x.parse('plot.svg').getElementsByTagName('text')[0].firstChild.data)" \
// RUN:   | FileCheck %s --check-prefix=SVG
// RUN: f8c compile %s -o m.f8c
// RUN: f8c run m.f8c --tokens 1 --output out --save-state state
// RUN: f8c run m.f8c --tokens 1 --load-state state
// RUN: FileCheck %s < out
// RUN: FileCheck %s < state
// CHECK: =weird,\"\r\n*/<&{}\u0000\\
// SVG: =weird" */<&

// The command line calls a layer after its function, and JSON cannot hold every byte.
// RUN: sed 's/@"=weird/@"\\FF/' %s > latin.mlir
// RUN: %exits 1 f8c run latin.mlir --tokens 1 | FileCheck %s --check-prefix=LATIN
// LATIN: expected a name that is UTF-8
// RUN: f8c bench model latin.mlir --recipe none --tokens 1 --samples 1 --plot latin.svg
// RUN: %python -c "import xml.dom.minidom as x; x.parse('latin.svg')"

!x = tensor<?x96xbf16>
func.func @"=weird\22\0A*/<&"(%x: !x {f8.name = "+weird\0A#error"}) -> (!x {f8.name = "@weird\\"}) {
  %w = f8.param "=weird,\22\0D\0A*/<&{}\00\\" : tensor<96x96xbf16>
  %y = f8.linear %x, %w {recipe = #f8.recipe<delayed>}
      : (!x, tensor<96x96xbf16>) -> !x loc("weird\FF*/\0A")
  return %y : !x
}
