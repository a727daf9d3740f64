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
        "//base/libtorch:private_member",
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
        "//third_party:abseil",
    ],
)
