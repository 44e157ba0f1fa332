#include "f8c/Module.h"

#include "lib/io/Artifact.h"
#include "lib/plan/Plan.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"

namespace f8c {
namespace {

using format::Role;

std::vector<TensorInfo> describeAll(const format::PlanT &plan, Role role) {
  const Dims unknown(plan.dims, Shape::dynamic);
  std::vector<TensorInfo> infos;
  for (const Port &port : findPorts(plan, role)) {
    const format::BufferT &buffer = *plan.buffers[port.value];
    infos.push_back(
        {buffer.name, typeOf(buffer), shapeOf(buffer, unknown), {}, port.isReadInBackward});
    if (port.gradient)
      infos.back().gradient = typeOf(*plan.buffers[*port.gradient]);
  }
  return infos;
}

} // namespace

struct Module::Signature {
  /// All targets have one signature, so any plan can give it.
  const format::PlanT &plan;
  std::vector<TensorInfo> arguments = describeAll(plan, Role::Argument);
  std::vector<TensorInfo> parameters = describeAll(plan, Role::Parameter);
  std::vector<TensorInfo> results = describeAll(plan, Role::Result);
};

Module Module::fromBytes(std::string_view bytes) {
  Module module;
  module.artifact = decodeArtifact(bytes);
  module.signature =
      std::make_shared<Signature>(Signature{*module.artifact->targets.front()->plan});
  return module;
}

Module Module::load(const std::filesystem::path &path) {
  const MappedFile file(path);
  try {
    return fromBytes(file.bytes());
  } catch (const Error &error) {
    fail("cannot load '{}': {}", path.string(), error.what());
  }
}

std::string Module::toBytes() const { return encodeArtifact(*artifact); }
void Module::save(const std::filesystem::path &path) const { writeFile(path, {toBytes()}); }

const std::string &Module::name() const { return artifact->name; }
const std::vector<TensorInfo> &Module::arguments() const { return signature->arguments; }
const std::vector<TensorInfo> &Module::parameters() const { return signature->parameters; }
const std::vector<TensorInfo> &Module::results() const { return signature->results; }

std::vector<Shape> Module::resultShapes(const std::vector<Shape> &argumentShapes) const {
  const format::PlanT &plan = signature->plan;
  const std::vector<BufferId> ids = buffersWithRole(plan, Role::Argument);
  if (argumentShapes.size() != ids.size())
    fail("expected {} argument shapes, but got {}", ids.size(), argumentShapes.size());
  Dims dims(plan.dims, Shape::dynamic);
  for (std::size_t i = 0; i < ids.size(); ++i)
    matchShape(*plan.buffers[ids[i]], argumentShapes[i], dims);
  deriveDims(plan, dims);
  std::vector<Shape> shapes;
  for (BufferId id : buffersWithRole(plan, Role::Result))
    shapes.push_back(shapeOf(*plan.buffers[id], dims));
  return shapes;
}

} // namespace f8c
