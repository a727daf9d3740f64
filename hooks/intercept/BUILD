load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:hooks_users"])

torchtap_library(
    name = "interposition",
    srcs = [
        "interpose.cc",
        "norm_layers.cc",
        "sequential_forward.cc",
        "stock_layers.cc",
    ],
    hdrs = ["interpose.h"],
    linkopts = ["-ldl"],
    deps = [
        ":dispatch",
        ":table",
        "//base/libtorch",
        "//hooks:stock_fields",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:selection",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "method",
    hdrs = ["method.h"],
    deps = [
        ":dispatch",
        ":table",
        "//hooks:stock_fields",
        "//third_party:torch",
        "//tree:selection",
    ],
)

torchtap_library(
    name = "dispatch",
    srcs = [
        "announcer.cc",
        "dispatch.cc",
        "operator_frame.cc",
        "operator_scope.cc",
        "sequential.cc",
    ],
    hdrs = [
        "announcer.h",
        "boxed_types.h",
        "dispatch.h",
        "operator_frame.h",
        "operator_scope.h",
        "sequential.h",
    ],
    deps = [
        ":frame",
        ":operator_interceptor",
        ":table",
        "//base:reclaim",
        "//base/libtorch",
        "//hooks:call",
        "//hooks:tensor_fields",
        "//hooks/gradients:backward",
        "//hooks/gradients:tap",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:selection",
    ],
    alwayslink = True,  # Sequential registers itself.
)

torchtap_library(
    name = "frame",
    srcs = [
        "call_state.cc",
        "frame.cc",
    ],
    hdrs = [
        "call_state.h",
        "frame.h",
        "kept_argument.h",
        "second_run.h",
    ],
    deps = [
        "//base:messages",
        "//base/libtorch",
        "//hooks:tensor_fields",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "table",
    srcs = [
        "hooked_operators.cc",
        "table.cc",
    ],
    hdrs = [
        "hook.h",
        "hooked_operators.h",
        "table.h",
    ],
    deps = [
        "//base:reclaim",
        "//base/libtorch",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:operator_path",
    ],
)

torchtap_library(
    name = "operator_interceptor",
    srcs = ["operator_interceptor.cc"],
    hdrs = ["operator_interceptor.h"],
    deps = [
        "//base/libtorch",
        "//base/libtorch:dispatch_key",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
