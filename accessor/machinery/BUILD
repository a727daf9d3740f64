load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:accessor_users"])

torchtap_library(
    name = "machinery",
    srcs = [
        "handles.cc",
        "lookup.cc",
        "named_tensors.cc",
        "stock_members.cc",
        "submodule_swap.cc",
    ],
    hdrs = [
        "declarations.h",
        "handles.h",
        "lookup.h",
        "named_tensors.h",
        "submodule_swap.h",
    ],
    deps = [
        "//accessor:submodule",
        "//accessor:swap_guard",
        "//accessor:tensor_map",
        "//base:messages",
        "//base/libtorch",
        "//hooks:register",
        "//hooks:tensor_fields",
        "//hooks/intercept:dispatch",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:path",
        "//tree:selection",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "substitution",
    srcs = ["substitution.cc"],
    hdrs = ["substitution.h"],
    deps = [
        "//base/libtorch",
        "//base/libtorch:dispatch_key",
        "//base/libtorch:travelling",
        "//hooks/intercept:frame",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
