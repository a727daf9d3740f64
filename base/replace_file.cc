#include "torchtap/base/replace_file.h"

#include <ostream>
#include <streambuf>
#include <string>
#include <system_error>

#include <c10/util/Exception.h>

namespace torchtap::internal {
namespace {

namespace fs = std::filesystem;

class SinkBuffer : public std::streambuf {
 public:
  explicit SinkBuffer(ByteSink write) : write_(write) { SinkBuffer::sync(); }

 private:
  int sync() override {
    write_({pbase(), pptr()});
    setp(buffer_.data(), buffer_.data() + buffer_.size());
    return 0;
  }
  int_type overflow(int_type c) override {
    sync();
    return c == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(c));
  }

  ByteSink write_;
  std::string buffer_ = std::string(size_t{1} << 16, '\0');
};

}  // namespace

void replace_file(const fs::path& path, absl::FunctionRef<void(ByteSink)> produce) {
  const std::error_code error = write_whole_file(path, produce);
  TORCH_CHECK(!error, "Cannot write ", path, ": ", error.message(),
              ". An earlier file of that name is unchanged.");
}

void replace_file_with_text(const fs::path& path, absl::FunctionRef<void(std::ostream&)> produce) {
  replace_file(path, [&](ByteSink write) {
    SinkBuffer buffer(write);
    std::ostream stream(&buffer);
    produce(stream);
    stream.flush();
  });
}

}  // namespace torchtap::internal
