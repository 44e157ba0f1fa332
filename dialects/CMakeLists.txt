add_library(f8c_dialects STATIC
  F8/Attributes.cpp F8/Experts.cpp F8/IdleKeys.cpp F8/Loss.cpp F8/ModelDialects.cpp F8/Ops.cpp
  F8/Recipe.cpp F8/Syntax.cpp F8/Views.cpp
  Step/Arithmetic.cpp Step/Attributes.cpp Step/Chunks.cpp Step/Groups.cpp Step/Matrix.cpp
  Step/Ops.cpp Step/Step.cpp Step/Verify.cpp Step/Views.cpp
  Kernel/Cost.cpp Kernel/Granules.cpp Kernel/Kernel.cpp Kernel/Sweeps.cpp Kernel/Verify.cpp
  Plan/Ops.cpp Plan/Plan.cpp)
target_link_libraries(f8c_dialects PUBLIC f8c_options f8c_mlir PRIVATE fmt::fmt)
target_precompile_headers(f8c_dialects PRIVATE Mlir.h)
f8c_unite(f8c_dialects F8 Step Kernel Plan)

foreach(dialect F8 Step Kernel Plan)
  string(TOLOWER ${dialect} name)
  f8c_tablegen(f8c_dialects ${dialect}/${dialect}.td
    Dialect.h.inc "-gen-dialect-decls -dialect=${name}"
    Dialect.cpp.inc "-gen-dialect-defs -dialect=${name}"
    Attributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=${name}"
    Attributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=${name}"
    Types.h.inc "-gen-typedef-decls -typedefs-dialect=${name}"
    Types.cpp.inc "-gen-typedef-defs -typedefs-dialect=${name}"
    Enums.h.inc -gen-enum-decls
    Enums.cpp.inc -gen-enum-defs
    Ops.h.inc -gen-op-decls
    Ops.cpp.inc -gen-op-defs)
endforeach()

foreach(dialect F8 Step Plan)
  f8c_tablegen(f8c_dialects ${dialect}/Interfaces.td
    .h.inc -gen-op-interface-decls .cpp.inc -gen-op-interface-defs)
endforeach()

f8c_tablegen(f8c_dialects F8/ClampF.td .h.inc -gen-op-decls .cpp.inc -gen-op-defs)
