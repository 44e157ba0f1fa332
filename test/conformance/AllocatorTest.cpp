#include "test/support/Trainer.h"

namespace f8c::test {
namespace {

class OwnAllocator : public testing::Test {
protected:
  ContextOptions options() {
    return {.allocator = [this](std::size_t size) -> std::shared_ptr<void> {
              if (calls++ == failsAt)
                return fail();
              std::shared_ptr<void> memory = testDevice().allocate(size);
              bytes += size;
              return {memory.get(), [this, memory, size](void *) { bytes -= size; }};
            },
            .keepCasts = true};
  }

  std::size_t bytes = 0;
  std::uint64_t calls = 0, failsAt = UINT64_MAX;
  Allocator::result_type (*fail)() = [] { return Allocator::result_type(); };
};

TEST_F(OwnAllocator, GivesAllOfAContextsMemoryAndGetsItBack) {
  {
    Trainer plain, own(options());
    const int tensors = own.counts->allocations;
    EXPECT_EQ(tensors, 20);
    for (Trainer *trainer : {&plain, &own}) {
      trainer->load(0);
      trainer->step();
    }
    EXPECT_TRUE(sameBits(own.outcome(), plain.outcome()));
    EXPECT_EQ(own.counts->allocations, tensors);
    EXPECT_EQ(own.context.counters().allocations, calls);
    EXPECT_EQ(own.context.memoryUse().bytes, bytes);
  }
  EXPECT_EQ(bytes, 0);
}

TEST_F(OwnAllocator, MayFailAtAnyPointAndHarmNothing) {
  Trainer plain;
  plain.load(0);
  plain.step();
  int failures = 0;
  // Until the failure would come after the last allocation.
  for (failsAt = 0; failsAt == 0 || calls >= failsAt; ++failsAt) {
    calls = 0;
    auto retry = [&](const std::function<void()> &work) {
      try {
        work();
      } catch (const OutOfMemoryError &error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("the context's allocator cannot give"));
        ++failures;
        work();
      }
    };
    std::optional<Trainer> made;
    retry([&] { made.emplace(options()); });
    Trainer &own = made.has_value() ? *made : plain;
    own.load(0);
    retry([&] { own.step(); });
    EXPECT_TRUE(sameBits(own.outcome(), plain.outcome())) << failsAt;
  }
  EXPECT_EQ(failures, calls);
  EXPECT_EQ(bytes, 0);
}

TEST_F(OwnAllocator, ItsErrorsAndMisalignedMemoryAreNamed) {
  failsAt = 0;
  fail = []() -> std::shared_ptr<void> { throw std::length_error("the pool is empty"); };
  EXPECT_THAT([&] { Context(testDevice(), options()); }, failsWith("bytes: the pool is empty"));
  calls = 0;
  fail = [] {
    const std::shared_ptr<void> memory = testDevice().allocate(512);
    return std::shared_ptr<void>(memory, static_cast<char *>(memory.get()) + 64);
  };
  EXPECT_THAT([&] { Context(testDevice(), options()); }, failsWith("to align to 256 bytes"));
}

TEST_F(OwnAllocator, IsRefusedIfItUsesItsOwnContext) {
  const Context *context = nullptr;
  Trainer own({.allocator = [&](std::size_t size) {
    if (context)
      (void)context->memoryUse();
    return testDevice().allocate(size);
  }});
  own.load(0);
  context = &own.context;
  EXPECT_THAT([&] { own.step(); }, failsWith("a context's allocator must not use that context"));
  context = nullptr;
  EXPECT_NO_THROW(own.step());
}

} // namespace
} // namespace f8c::test
