load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:base_users"])

torchtap_library(
    name = "module_access",
    srcs = ["module_access.cc"],
    hdrs = ["module_access.h"],
    deps = [
        ":private_member",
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
    name = "leaf_observers",
    srcs = ["leaf_observers.cc"],
    hdrs = ["leaf_observers.h"],
    deps = [
        ":reliance",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "autograd",
    srcs = ["autograd.cc"],
    hdrs = ["autograd.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "backward_pass",
    srcs = ["backward_pass.cc"],
    hdrs = ["backward_pass.h"],
    deps = [
        ":autograd",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "dispatch_key",
    hdrs = ["dispatch_key.h"],
    deps = ["//third_party:c10"],
)

torchtap_library(
    name = "reliance",
    srcs = [
        "reliance.cc",
        "reliances.cc",
    ],
    hdrs = ["reliance.h"],
    copts = ["-O0"],  # The checks run once, and this file is slow to optimize.
    deps = [
        ":autograd",
        ":backward_pass",
        ":dispatch_key",
        ":module_access",
        ":sequential_slots",
        ":travelling",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "sequential_slots",
    srcs = ["sequential_slots.cc"],
    hdrs = ["sequential_slots.h"],
    deps = [
        ":private_member",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "travelling",
    hdrs = ["travelling.h"],
    deps = ["//third_party:c10"],
)

torchtap_library(
    name = "version_counter",
    hdrs = ["version_counter.h"],
    deps = [
        ":reliance",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "optimizer_fields",
    hdrs = ["optimizer_fields.h"],
    deps = ["//third_party:torch"],
)

torchtap_library(
    name = "loader_access",
    hdrs = ["loader_access.h"],
)

torchtap_library(
    name = "graph_watching",
    srcs = ["graph_watching.cc"],
    hdrs = ["graph_watching.h"],
    deps = [
        ":autograd",
        ":leaf_observers",
        "//third_party:torch",
    ],
)
