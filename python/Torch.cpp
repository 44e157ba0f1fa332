#include "python/Torch.h"

#include <numeric>

namespace f8c::python {
namespace {

/// Interned names, which make a lookup cheap. They are never freed, since the interpreter may have
/// shut down by then.
struct Names {
  static PyObject *intern(const char *name) { return PyUnicode_InternFromString(name); }

  PyObject *dataPtr = intern("data_ptr"), *isContiguous = intern("is_contiguous"),
           *stride = intern("stride"), *shape = intern("shape"), *dtype = intern("dtype"),
           *device = intern("device"), *isCpu = intern("is_cpu");
  PyObject *keywordsOfEmpty = PyTuple_Pack(2, dtype, device);
};

const Names &names() {
  static const Names instance;
  return instance;
}

nb::object owned(PyObject *result) {
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

nb::object get(nb::handle tensor, PyObject *attribute) {
  return owned(PyObject_GetAttr(tensor.ptr(), attribute));
}

nb::object call(nb::handle tensor, PyObject *method) {
  PyObject *self = tensor.ptr();
  return owned(PyObject_VectorcallMethod(method, &self, 1, nullptr));
}

void *addressOf(nb::handle tensor) {
  return std::bit_cast<void *>(nb::cast<std::uintptr_t>(call(tensor, names().dataPtr)));
}

bool isPacked(nb::handle tensor) { return call(tensor, names().isContiguous).is(Py_True); }

/// Whether the data is aligned to its element size, as kernels need. A tensor in a mapped file may
/// not be.
bool isAligned(const TensorView &view) {
  return std::bit_cast<std::uintptr_t>(view.data) % sizeOf(view.dtype) == 0;
}

std::size_t lengthOf(nb::handle tuple) {
  if (!PyTuple_Check(tuple.ptr()))
    throw Error("expected a tensor whose sizes and strides are tuples");
  return static_cast<std::size_t>(NB_TUPLE_GET_SIZE(tuple.ptr()));
}

/// `index` must be below `lengthOf(tuple)`.
std::int64_t itemOf(nb::handle tuple, std::size_t index) {
  return nb::cast<std::int64_t>(nb::handle(NB_TUPLE_GET_ITEM(tuple.ptr(), index)));
}

Sizes itemsOf(nb::handle tuple) {
  Sizes items(lengthOf(tuple));
  for (std::size_t i = 0; i < items.size(); ++i)
    items[i] = itemOf(tuple, i);
  return items;
}

std::string spell(nb::handle object) { return nb::str(object).c_str(); }

[[noreturn]] void refuse(Role role, const std::string &expected, const std::string &got) {
  throw Error("expected " + role.spell() + " to " + expected + ", but got " + got);
}

void checkSizes(nb::handle sizes, std::span<const std::int64_t> leading,
                std::optional<std::int64_t> last, Role role) {
  bool fits = lengthOf(sizes) == leading.size() + (last ? 1 : 0);
  for (std::size_t axis = 0; fits && axis < leading.size(); ++axis)
    fits = itemOf(sizes, axis) == leading[axis];
  if (!fits || (last && itemOf(sizes, leading.size()) != *last))
    refuse(role, "have the shape " + spell(tupleOf(leading, last)), spell(tupleOf(itemsOf(sizes))));
}

/// Returns the row stride of the tensor with its leading axes flattened, if one stride can express
/// that.
std::optional<std::int64_t> rowStrideOf(const Sizes &leading, const Sizes &strides) {
  std::int64_t stride = 0, rows = 1;
  for (std::size_t axis = leading.size(); axis-- > 0; rows *= leading[axis]) {
    if (rows == 1)
      stride = strides.at(axis);
    else if (leading[axis] != 1 && strides.at(axis) != stride * rows)
      return std::nullopt;
  }
  return stride;
}

} // namespace

nb::object tupleOf(std::span<const std::int64_t> leading, std::optional<std::int64_t> last) {
  const std::size_t count = leading.size() + (last ? 1 : 0);
  nb::object tuple = owned(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (std::size_t i = 0; i < count; ++i)
    NB_TUPLE_SET_ITEM(tuple.ptr(), i,
                      nb::int_(i < leading.size() ? leading[i] : last.value_or(0)).release().ptr());
  return tuple;
}

std::int64_t productOf(const Sizes &sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

ElementType::ElementType(nb::object dtype) : torch(std::move(dtype)), own(DType::F32) {
  const std::string name = spell(torch);
  if (name == "torch.float16")
    own = DType::F16;
  else if (name == "torch.bfloat16")
    own = DType::BF16;
  else if (name == "torch.float8_e4m3fn")
    own = DType::F8E4M3FN;
  else if (name == "torch.float8_e5m2")
    own = DType::F8E5M2;
  else if (name == "torch.int32")
    own = DType::I32;
  else if (name == "torch.int64")
    own = DType::I64;
  else if (name != "torch.float32")
    throw Error("expected torch.float32, torch.float16, torch.bfloat16, float8, torch.int32 or "
                "torch.int64, but got " +
                name);
}

std::string Role::spell() const {
  return index ? std::string(kind).append(" ").append(std::to_string(*index)) : kind;
}

TorchDevice::TorchDevice(nb::object given) : device(std::move(given)) {
  const std::string type = spell(device.attr("type"));
  const nb::object index = device.attr("index");
  if (type == "cuda" && !index.is_none())
    own = {DeviceKind::Cuda, nb::cast<int>(index)};
  else if (type != "cpu")
    throw Error("expected the CPU or a CUDA device with an index, but got " + spell(device));
}

void TorchDevice::checkClass(nb::handle tensor, Role role) const {
  if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject *>(tensorClass.ptr())))
    refuse(role, "be a tensor", nb::inst_name(tensor).c_str());
}

nb::object TorchDevice::checkedSizesOf(nb::handle tensor, nb::handle dtype, Role role) const {
  checkClass(tensor, role);
  if (own.kind == DeviceKind::Cpu ? !get(tensor, names().isCpu).is(Py_True)
                                  : !get(tensor, names().device).equal(device))
    refuse(role, "be on " + spell(device), "one on " + spell(get(tensor, names().device)));
  if (const nb::object given = get(tensor, names().dtype); !given.is(dtype))
    refuse(role, "be " + spell(dtype), spell(given));
  return get(tensor, names().shape);
}

Sizes TorchDevice::leadingSizesOf(nb::handle tensor, Role role) const {
  checkClass(tensor, role);
  Sizes sizes = itemsOf(get(tensor, names().shape));
  if (sizes.empty())
    refuse(role, "have a rank of 1 or more", "a scalar");
  sizes.pop_back();
  return sizes;
}

Borrowed TorchDevice::packedCopy(nb::handle tensor, const Shape &shape, DType dtype) const {
  nb::object copy = tensor.attr("detach")().attr("clone")(nb::arg("memory_format") =
                                                              torch.attr("contiguous_format"));
  const TensorView view{addressOf(copy), dtype, shape, own};
  return {std::move(copy), view};
}

Borrowed TorchDevice::matrix(nb::handle tensor, const Sizes &leading, std::int64_t width,
                             const ElementType &type, Role role) const {
  checkSizes(checkedSizesOf(tensor, type.torch, role), leading, width, role);
  TensorView view{addressOf(tensor), type.own, {productOf(leading), width}, own};
  if (!isAligned(view))
    return packedCopy(tensor, view.shape, type.own);
  if (!isPacked(tensor)) {
    const Sizes strides = itemsOf(call(tensor, names().stride));
    const std::optional<std::int64_t> rowStride = rowStrideOf(leading, strides);
    if (!rowStride)
      return packedCopy(tensor, view.shape, type.own);
    view.strides = {*rowStride, strides.at(leading.size())};
  }
  return {nb::borrow(tensor), view};
}

Borrowed TorchDevice::whole(nb::handle tensor, const Shape &shape, const ElementType &type,
                            Role role) const {
  checkSizes(checkedSizesOf(tensor, type.torch, role), shape, std::nullopt, role);
  TensorView view{addressOf(tensor), type.own, shape, own};
  if (!isAligned(view))
    return packedCopy(tensor, shape, type.own);
  if (!isPacked(tensor))
    view.strides = shapeOf(itemsOf(call(tensor, names().stride)));
  return {nb::borrow(tensor), view};
}

std::span<std::byte> TorchDevice::bytesOf(nb::handle tensor, Role role) const {
  const nb::object sizes = checkedSizesOf(tensor, uint8, role);
  if (lengthOf(sizes) != 1 || !isPacked(tensor))
    refuse(role, "be a packed vector of bytes",
           "the shape " + spell(tupleOf(itemsOf(sizes))) + " and the strides " +
               spell(call(tensor, names().stride)));
  const std::span bytes(static_cast<std::byte *>(addressOf(tensor)),
                        static_cast<std::size_t>(itemOf(sizes, 0)));
  if (!bytes.empty() && !bytes.data())
    refuse(role, "have memory", "a tensor without any");
  return bytes;
}

nb::object TorchDevice::empty(nb::handle sizes, nb::handle dtype) const {
  const std::array arguments = {sizes.ptr(), dtype.ptr(), device.ptr()};
  return owned(
      PyObject_Vectorcall(emptyFunction.ptr(), arguments.data(), 1, names().keywordsOfEmpty));
}

Borrowed TorchDevice::allocate(nb::handle sizes, const Shape &shape,
                               const ElementType &type) const {
  nb::object tensor = empty(sizes, type.torch);
  const TensorView view{addressOf(tensor), type.own, shape, own};
  return {std::move(tensor), view};
}

std::pair<nb::object, std::span<std::byte>> TorchDevice::allocateBytes(std::size_t count) const {
  nb::object tensor = empty(tupleOf({}, static_cast<std::int64_t>(count)), uint8);
  auto *first = static_cast<std::byte *>(addressOf(tensor));
  if (count > 0 && !first)
    throw Error("expected torch.empty to allocate memory, but it gave a tensor without any");
  return {std::move(tensor), std::span(first, count)};
}

} // namespace f8c::python
