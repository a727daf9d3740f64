load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:accessor_users"])

torchtap_library(
    name = "submodule_swap",
    srcs = ["submodule_swap.cc"],
    hdrs = ["submodule_swap.h"],
    deps = [
        ":lookup",
        "//accessor:submodule",
        "//accessor:swap_guard",
        "//hooks:register",
        "//hooks/intercept:sequential",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:snapshot",
    ],
)

torchtap_library(
    name = "substitution",
    srcs = ["substitution.cc"],
    hdrs = ["substitution.h"],
    deps = [
        "//base/libtorch:dispatch_key",
        "//base/libtorch:reliance",
        "//base/libtorch:travelling",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "lookup",
    srcs = [
        "lookup.cc",
        "named_tensors.cc",
    ],
    hdrs = [
        "lookup.h",
        "named_tensors.h",
    ],
    deps = [
        ":handles",
        "//accessor:tensor_map",
        "//base:messages",
        "//base/libtorch:module_access",
        "//third_party:abseil",
        "//tree:path",
        "//tree:resolve",
        "//tree:snapshot",
    ],
)

torchtap_library(
    name = "handles",
    srcs = [
        "handles.cc",
        "stock_members.cc",
    ],
    hdrs = [
        "declarations.h",
        "handles.h",
    ],
    deps = [
        "//base/libtorch:module_access",
        "//hooks:tensor_fields",
        "//third_party:abseil",
        "//third_party:torch",
    ],
    alwayslink = True,
)
