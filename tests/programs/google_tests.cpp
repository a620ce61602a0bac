// A user's GoogleTest program. Each name says whether the test leaks. --listen adds the listener.
#include <cuda_runtime.h>
#include <gpumemtrace/gtest.h>

#include <string>

namespace {

void* on_device(size_t size_bytes) {
  void* block = nullptr;
  EXPECT_EQ(cudaMalloc(&block, size_bytes), cudaSuccess);
  return block;
}

class Fixture : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { block_ = on_device(100); }
  void TearDown() override { cudaFree(block_); }

 private:
  void* block_ = nullptr;
};

TEST_P(Fixture, Clean) { EXPECT_EQ(cudaFree(on_device(200)), cudaSuccess); }
INSTANTIATE_TEST_SUITE_P(Odd, Fixture, testing::Values("a;[b"));

TEST(Host, CleanWithNoGpu) { EXPECT_EQ(std::string("a").size(), 1U); }
TEST(Host, DISABLED_Leaks) { on_device(1); }

TEST(Memory, LeaksOnDevice) { on_device(300); }

TEST(Memory, LeaksPinned) {
  void* block = nullptr;
  EXPECT_EQ(cudaMallocHost(&block, 400), cudaSuccess);
}

TEST(Memory, LeaksManaged) {
  void* block = nullptr;
  EXPECT_EQ(cudaMallocManaged(&block, 500), cudaSuccess);
}

TEST(Memory, LeaksOnSecondGpu) {
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  on_device(600);
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string(argv[1]) == "--listen")
    testing::UnitTest::GetInstance()->listeners().Append(new gpumemtrace::LeakListener);
  return RUN_ALL_TESTS();
}
