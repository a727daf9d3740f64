load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:base_users"])

torchtap_library(
    name = "libtorch",
    srcs = [
        "archives.cc",
        "autograd.cc",
        "backward_pass.cc",
        "generators.cc",
        "gradient_observers.cc",
        "graph_observers.cc",
        "graph_reading.cc",
        "module_access.cc",
        "module_state.cc",
        "reliance.cc",
        "reliances.cc",
        "saved_tensors.cc",
        "sequential_slots.cc",
        "torch_calls.cc",
    ],
    hdrs = [
        "archives.h",
        "autograd.h",
        "backward_pass.h",
        "checking_thread.h",
        "generators.h",
        "gradient_observers.h",
        "graph_observers.h",
        "graph_reading.h",
        "module_access.h",
        "module_state.h",
        "named.h",
        "optimizer_fields.h",
        "reliance.h",
        "saved_tensors.h",
        "sequential_slots.h",
        "torch_calls.h",
        "version_counter.h",
    ],
    deps = [
        ":dispatch_key",
        ":private_member",
        ":travelling",
        "//base:class_name",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "private_member",
    hdrs = ["private_member.h"],
)

torchtap_library(
    name = "dispatch_key",
    hdrs = ["dispatch_key.h"],
    deps = ["//third_party:c10"],
)

torchtap_library(
    name = "travelling",
    hdrs = ["travelling.h"],
    deps = ["//third_party:c10"],
)

torchtap_library(
    name = "loader_access",
    hdrs = ["loader_access.h"],
)
