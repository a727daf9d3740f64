// Leaves a torch::data loader in mid-epoch. With workers, it refuses to start again while they
// still have jobs, and only a subclass may withdraw those. The compiler checks this reliance.

#ifndef TORCHTAP_BASE_LIBTORCH_LOADER_ACCESS_H_
#define TORCHTAP_BASE_LIBTORCH_LOADER_ACCESS_H_

namespace torchtap::internal {

template <typename Loader>
concept TorchLoader = requires(Loader& loader) {
  typename Loader::BatchRequestType;
  loader.options().max_jobs;
};

// Waits for the jobs that workers have begun, and for no others.
template <TorchLoader Loader>
void withdraw_jobs(Loader& loader) {
  struct Access : Loader {
    static auto shuttle() { return &Access::shuttle_; }
  };
  (loader.*Access::shuttle()).drain();
}

}  // namespace torchtap::internal

#endif  // TORCHTAP_BASE_LIBTORCH_LOADER_ACCESS_H_
