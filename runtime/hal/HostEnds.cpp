#include "runtime/hal/HostEnds.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"

namespace f8c::runtime {

static_assert(maxEnds == maxGroups);

void failRouting(const Plan &plan, const Step &step, std::int64_t rows, const RoutingFault &fault) {
  if (const auto *route = step.asBuiltin<builtin::Route>()) {
    const Buffer &choices = plan.buffers[route->choices];
    const std::int64_t experts = plan.buffers[route->ends].columns.factor;
    fail("expected {} to name experts from 0 to {}{}, but choice {} of token {} is {}",
         choices.describe(), experts - 1,
         route->allowNone ? fmt::format(", or {} for none", experts) : "",
         fault.position % choices.columns.factor, fault.position / choices.columns.factor,
         fault.value);
  }
  const Buffer &ends = plan.buffers[step.asBuiltin<builtin::CheckEnds>()->from];
  const std::string name = ends.name.empty() ? "the ends of a route" : ends.describe();
  if (fault.value > rows)
    fail("expected {} to stay within the {} rows, but end {} is {}", name, rows, fault.position,
         fault.value);
  fail("expected {} to start from 0 and never fall, but end {} falls to {}; they are running "
       "totals, and not counts",
       name, fault.position, fault.value);
}

void HostEnds::await(Table &table) {
  if (!table.mailbox)
    return;
  if (table.mailbox->fence)
    table.mailbox->fence->wait();
  const Handle<Mailbox *> mailbox = std::move(table.mailbox);
  const auto &report = *static_cast<const EndsReport *>(mailbox->memory.get());
  if (report.fault.position >= 0)
    failRouting(*table.plan, *table.step, table.rows, report.fault);
  std::copy_n(std::begin(report.ends), table.ends.size(), table.ends.begin());
}

const std::vector<std::int32_t> *HostEnds::find(BufferId table) {
  for (Table &each : std::span(tables).first(used))
    if (each.id == table) {
      await(each);
      return &each.ends;
    }
  return nullptr;
}

std::vector<std::int32_t> &HostEnds::add(BufferId table, std::int64_t count) {
  tables.resize(std::max(tables.size(), used + 1));
  Table &added = tables[used++];
  added.id = table;
  added.ends.assign(count, 0);
  return added.ends;
}

void HostEnds::receive(Backend &backend, const Plan &plan, const Step &step, const Dims &dims,
                       Stream stream, const std::function<void(EndsReport *)> &launch) {
  const auto *check = step.asBuiltin<builtin::CheckEnds>();
  const BufferId id = check ? check->to : step.asBuiltin<builtin::Route>()->ends;
  if (find(id))
    return launch(nullptr);
  Handle<Mailbox *> mailbox = backend.mailboxes().lend();
  launch(static_cast<EndsReport *>(mailbox->memory.get()));
  if (mailbox->fence)
    mailbox->fence->record(stream);
  add(id, plan.buffers[id].columns.factor);
  Table &table = tables[used - 1];
  table.mailbox = std::move(mailbox);
  table.plan = &plan;
  table.step = &step;
  table.rows = check ? check->rows.at(dims) : 0;
}

void HostEnds::finish() { std::ranges::for_each(std::span(tables).first(used), await); }

void HostEnds::clear() noexcept {
  for (Table &table : tables) {
    try {
      await(table);
    } catch (const std::exception &) {
      // The pass has failed already, and a device that has failed writes no more.
      table.mailbox.reset();
    }
  }
  used = 0;
}

} // namespace f8c::runtime
