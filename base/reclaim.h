// Epoch-based reclamation. Readers of the hook table take no lock and write to no shared cache
// line, so threads that run one model do not slow each other down.

#ifndef TORCHTAP_BASE_RECLAIM_H_
#define TORCHTAP_BASE_RECLAIM_H_

#include <memory>

namespace torchtap::internal {

struct Reader;

// Whatever is retired while a ReadScope lives outlives it. Scopes nest.
class ReadScope {
 public:
  ReadScope();
  ~ReadScope();
  ReadScope(const ReadScope&) = delete;
  ReadScope& operator=(const ReadScope&) = delete;

 private:
  Reader* reader_;
};

// Takes over an object that new readers can no longer find.
void retire(std::shared_ptr<const void> object);

// Destroys the retired objects that no reader can hold. That runs users' destructors, so call it
// with no lock held.
void reclaim();

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_RECLAIM_H_
