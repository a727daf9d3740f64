#include "torchtap/base/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ostream>
#include <streambuf>
#include <string>
#include <system_error>

#include <c10/util/Exception.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace torchtap::internal {
namespace {

namespace fs = std::filesystem;

// Returns the error, or 0.
int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) bytes.remove_prefix(count);
  }
  return 0;
}

// Makes the rename itself last. Some file systems refuse this, and the file is whole either way.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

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
  const auto check = [&](int error) {
    TORCH_CHECK(error == 0, "Cannot write ", path, ": ", std::generic_category().message(error),
                ". An earlier file of that name is unchanged.");
  };
  const auto check_call = [&](int result) { check(result < 0 ? errno : 0); };
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  const bool direct = exists && !S_ISREG(old.st_mode);
  fs::path target = path;
  fs::path written = path;
  if (!direct) {
    if (exists) check_call(access(path.c_str(), W_OK));
    std::error_code error;
    target = fs::absolute(path, error);
    if (!error) target = fs::weakly_canonical(target, error);
    if (!error) fs::create_directories(target.parent_path(), error);
    check(error.value());
    static std::atomic<int> files = 0;
    written = target.parent_path() / absl::StrCat(".torchtap-", getpid(), "-", files++, ".tmp");
  }
  const int descriptor = open(written.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  check_call(descriptor);
  const absl::Cleanup done = [&] {
    close(descriptor);
    if (!direct) unlink(written.c_str());  // After the rename there is nothing to remove.
  };
  int error = 0;
  produce(
      [&](std::string_view bytes) { error = error != 0 ? error : write_all(descriptor, bytes); });
  check(error);
  if (direct) return;
  if (exists) fchmod(descriptor, old.st_mode & 07777);
  check_call(fsync(descriptor));
  check_call(rename(written.c_str(), target.c_str()));
  sync_folder(target.parent_path());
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
