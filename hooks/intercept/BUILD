load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:hooks_users"])

torchtap_library(
    name = "interposition",
    srcs = [
        "interpose.cc",
        "norm_layers.cc",
        "stock_layers.cc",
    ],
    hdrs = ["interpose.h"],
    linkopts = ["-ldl"],
    deps = [
        ":dispatch",
        ":table",
        "//base/libtorch:reliance",
        "//base/libtorch:version_counter",
        "//hooks:hook_point",
        "//third_party:torch",
        "//tree:hookable",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "sequential",
    srcs = ["sequential.cc"],
    hdrs = [
        "boxed_types.h",
        "sequential.h",
    ],
    deps = [
        ":dispatch",
        ":table",
        "//base/libtorch:module_access",
        "//base/libtorch:reliance",
        "//base/libtorch:sequential_slots",
        "//hooks:tensor_fields",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:hookable",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "dispatch",
    srcs = ["dispatch.cc"],
    hdrs = ["dispatch.h"],
    deps = [
        ":frame",
        ":table",
        "//base:reclaim",
        "//hooks:call",
        "//hooks/gradients:backward",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "frame",
    srcs = ["frame.cc"],
    hdrs = ["frame.h"],
    deps = [
        ":call_state",
        "//base/libtorch:module_access",
        "//hooks:tensor_fields",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "table",
    srcs = ["table.cc"],
    hdrs = [
        "hook.h",
        "table.h",
    ],
    deps = [
        "//base:reclaim",
        "//base/libtorch:module_access",
        "//base/libtorch:reliance",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "call_state",
    srcs = ["call_state.cc"],
    hdrs = ["call_state.h"],
    deps = [
        "//base:messages",
        "//third_party:torch",
    ],
)
