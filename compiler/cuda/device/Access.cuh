// Where a kernel's elements lie in a matrix, and the widest accesses that reach them.
namespace f8c {

// Loads `Bytes` bytes into as many words as they take.
template <int Bytes>
F8C_DEVICE void loadPiece(unsigned *to, const char *from) {
  if constexpr (Bytes == 16) {
    const uint4 piece = *reinterpret_cast<const uint4 *>(from);
    to[0] = piece.x, to[1] = piece.y, to[2] = piece.z, to[3] = piece.w;
  } else if constexpr (Bytes == 8) {
    const uint2 piece = *reinterpret_cast<const uint2 *>(from);
    to[0] = piece.x, to[1] = piece.y;
  } else if constexpr (Bytes == 4) {
    to[0] = *reinterpret_cast<const unsigned *>(from);
  } else if constexpr (Bytes == 2) {
    to[0] = *reinterpret_cast<const unsigned short *>(from);
  } else {
    to[0] = *reinterpret_cast<const unsigned char *>(from);
  }
}

// Stores `Bytes` bytes from byte `offset` of some words.
template <int Bytes>
F8C_DEVICE void storePiece(const unsigned *words, int offset, char *to) {
  const unsigned *from = words + offset / 4;
  if constexpr (Bytes == 16)
    storeGlobal(to, from);
  else if constexpr (Bytes == 8)
    *reinterpret_cast<uint2 *>(to) = uint2{from[0], from[1]};
  else if constexpr (Bytes == 4)
    *reinterpret_cast<unsigned *>(to) = from[0];
  else if constexpr (Bytes == 2)
    *reinterpret_cast<unsigned short *>(to) = from[0] >> offset % 4 * 8;
  else
    *reinterpret_cast<unsigned char *>(to) = from[0] >> offset % 4 * 8;
}

// A kernel's `Columns` lie from `Offset` on, in a matrix of `Width` columns before padding.
template <typename T, int Columns, int Padding, int Offset, int Width>
struct Layout {
  static constexpr Index stride = (Width + Padding - 1) / Padding * Padding;
  // The padding goes with the matrix's last columns.
  static constexpr Index reach = Offset + Columns == Width ? stride - Offset : Columns;
  // The widest access that every row begins and ends on.
  static constexpr Index edges = (stride | Offset | reach) * sizeof(T) | 16;
  static constexpr int piece = edges & -edges;
  static constexpr int pieces = lanes * sizeof(T) / piece, perPiece = piece / sizeof(T);

  static F8C_DEVICE Index byteAt(Index row, int column) {
    return (row * stride + Offset + column) * sizeof(T);
  }
};

// Each gives the row of a matrix that a row of the kernel reads.
struct SameRow {
  F8C_DEVICE Index operator()(Index row) const { return row; }
};
struct FirstRow {
  F8C_DEVICE Index operator()(Index) const { return 0; }
};
struct Repeats {
  F8C_DEVICE Index operator()(Index row) const { return row / (run * copies) * run + row % run; }
  Index run, copies;
};
template <typename Rows>
F8C_DEVICE auto operator>>(Rows first, Repeats then) {
  return [=](Index row) { return then(first(row)); };
}

} // namespace f8c
