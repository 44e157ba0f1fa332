// RUN: f8c-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expected elements of bf16, f16, f32, float8, i32 or i64 and a positive padding, but got 'i1' and 1}}
!ref = !kernel.ref<i1>
// -----
// expected-error @+1 {{expected from 1 to 2^30 columns, but got 0}}
kernel.func @k columns 0 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
  }
}
// -----
// expected-error @+1 {{expected every argument to be a ref or a size, but got 'f32'}}
kernel.func @k columns 4 {
^bb0(%value: f32):
}
// -----
// expected-error @+1 {{expected the refs that it writes, then those that it reads, then its sizes}}
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>, %out: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
// -----
// expected-error @+1 {{expected 'shifted' to list refs that it uses, with a size for each}}
kernel.func @k columns 4 attributes {shifted = array<i64: 0>} {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
  }
}
// -----
// expected-error @+1 {{expected its block to end with 'kernel.elements'}}
kernel.func @k columns 4 {
^bb0(%ref: !kernel.ref<f32>):
  %value = kernel.read %ref
}
// -----
kernel.func @k columns 4 {
  // expected-error @+1 {{expected a block with no arguments}}
  kernel.elements {
  ^bb0(%x: f32):
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected to stand outside 'kernel.elements'}}
    %one = arith.constant 1.0 : f32
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected arithmetic on f32 and i1 that every target has, but got 'arith.truncf' of type '(f32) -> f8E5M2'}}
    %q = arith.truncf %x : f32 to f8E5M2
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %y = arith.truncf %x : f32 to bf16
    // expected-error @+1 {{expected arithmetic on f32 and i1 that every target has, but got 'arith.addf' of type '(bf16, bf16) -> bf16'}}
    %z = arith.addf %y, %y : bf16
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    // expected-error @+1 {{expected a window that holds 4 columns, but got offset 6 in a width of 8}}
    %x = kernel.load %in {window = array<i64: 6, 8>} : !kernel.ref<f32>
  }
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
// expected-error @+1 {{expected at least one part, and the rows of each, but got 2 parts and 1 row counts}}
kernel.bundle @both of [@copy, @copy] rows [2]
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
// expected-error @+1 {{expected each part to be a 'kernel.func' that takes no sizes}}
kernel.bundle @both of [@copy, @missing] rows [2, 2]
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>, %run: i64):
  kernel.elements {
    // expected-error @+1 {{expected a run and a number of copies for each repeat, but got 1 sizes}}
    %x = kernel.load %in repeats %run : !kernel.ref<f32>
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected only float8 to be transposed, and no gradient to be float8, but got 'f32'}}
    kernel.store transposed %x to %out : !kernel.ref<f32>
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected a block of [1, 0], [0, 1], or several elements whose sides are powers of two up to 128, but got [0, 0]}}
    %q, %scale = kernel.block_cast %x in [0, 0] {limit = 448.0 : f32} : f32 to f8E4M3FN
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected an amax to be given for whole rows or columns, and only for those}}
    %q, %scale = kernel.block_cast %x in [1, 0] {limit = 448.0 : f32} : f32 to f8E4M3FN
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected only stores to take its results, and at least one}}
    %q, %scale = kernel.block_cast %x in [1, 32] {limit = 448.0 : f32} : f32 to f8E4M3FN
    %twice = arith.addf %scale, %scale : f32
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %amax = math.absf %x : f32
    // expected-error @+1 {{expected a row's amax to come from 'kernel.load' or 'kernel.row_reduce'}}
    %q, %scale = kernel.block_cast %x in [1, 0] row %amax {limit = 448.0 : f32} : f32 to f8E4M3FN
    kernel.store_scales %scale to %out
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected to store the scale of a 'kernel.block_cast'}}
    kernel.store_scales %x to %out
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %amax = kernel.row_reduce amax %x
    %q, %scale = kernel.block_cast %x in [1, 0] row %amax {limit = 448.0 : f32} : f32 to f8E4M3FN
    // expected-error @+1 {{cannot tile the scales of whole rows}}
    kernel.store_scales %scale to %out {tiled}
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected to store the result of a 'kernel.row_reduce'}}
    kernel.store_row %x to %out
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%out: !kernel.ref<f8E4M3FN>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    // expected-error @+1 {{expected a sum of bf16, f16 or f32, but got 'f8E4M3FN'}}
    kernel.column_sum %x in %out : !kernel.ref<f8E4M3FN>
  }
}
// -----
kernel.func @k columns 8 {
^bb0(%in: !kernel.ref<i64>):
  kernel.elements {
    // expected-error @+1 {{expected to load integers from one column only}}
    %x = kernel.load %in : !kernel.ref<i64>
  }
}
// -----
kernel.func @k columns 8 {
^bb0(%in: !kernel.ref<f32>):
  kernel.elements {
    // expected-error @+1 {{expected a shuffle to have a stride, and to read whole rows of wide floats}}
    %x = kernel.load %in {shuffle = array<i64: 1, 0>} : !kernel.ref<f32>
  }
}
