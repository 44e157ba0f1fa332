#include "f8c/Module.h"

#include "lib/io/Artifact.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"

namespace f8c {
namespace {

std::vector<TensorInfo> describeAll(const Plan &plan, const std::vector<Port> &ports) {
  const Dims unknown(plan.dimCount, Shape::dynamic);
  std::vector<TensorInfo> infos;
  for (const Port &port : ports) {
    const Buffer &buffer = plan.buffers[port.value];
    infos.push_back({buffer.name, buffer.type, buffer.shapeAt(unknown), {}, port.isReadInBackward});
    if (port.gradient)
      infos.back().gradient = plan.buffers[*port.gradient].type;
  }
  return infos;
}

} // namespace

struct Module::Signature {
  /// All targets have one signature, so any plan can give it.
  const Plan &plan;
  std::vector<TensorInfo> arguments = describeAll(plan, plan.arguments);
  std::vector<TensorInfo> parameters = describeAll(plan, plan.parameters);
  std::vector<TensorInfo> results = describeAll(plan, plan.results);
};

Module Module::fromBytes(std::string_view bytes) {
  Module module;
  module.artifact = std::make_shared<Artifact>(decodeArtifact(bytes));
  module.signature = std::make_shared<Signature>(Signature{module.artifact->targets.front().plan});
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
  const Plan &plan = signature->plan;
  if (argumentShapes.size() != plan.arguments.size())
    fail("expected {} argument shapes, but got {}", plan.arguments.size(), argumentShapes.size());
  Dims dims(plan.dimCount, Shape::dynamic);
  for (std::size_t i = 0; i < argumentShapes.size(); ++i)
    plan.buffers[plan.arguments[i].value].matchShape(argumentShapes[i], dims);
  plan.deriveDims(dims);

  std::vector<Shape> shapes;
  shapes.reserve(plan.results.size());
  for (const Port &port : plan.results)
    shapes.push_back(plan.buffers[port.value].shapeAt(dims));
  return shapes;
}

} // namespace f8c
