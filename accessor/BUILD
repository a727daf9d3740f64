load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:accessor_users"])

torchtap_library(
    name = "accessor",
    hdrs = ["accessor.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":functional_call",
        ":members",
        ":named_member_accessor",
        ":submodule",
        ":swap_guard",
        ":tensor_map",
        ":tensor_swap",
        "//hooks",  # With interposition.
    ],
)

torchtap_library(
    name = "named_member_accessor",
    srcs = ["named_member_accessor.cc"],
    hdrs = ["named_member_accessor.h"],
    deps = [
        ":submodule",
        ":swap_guard",
        ":tensor_map",
        ":tensor_swap",
        "//accessor/machinery:lookup",
        "//accessor/machinery:submodule_swap",
        "//base/libtorch:reliance",
        "//third_party:abseil",
        "//tree:resolve",
        "//tree:snapshot",
    ],
)

torchtap_library(
    name = "functional_call",
    srcs = [
        "functional_call.cc",
        "internal/kept_members.cc",
        "internal/untied.cc",
    ],
    hdrs = [
        "functional_call.h",
        "internal/kept_members.h",
        "internal/untied.h",
    ],
    deps = [
        ":tensor_map",
        "//accessor/machinery:handles",
        "//accessor/machinery:lookup",
        "//accessor/machinery:substitution",
        "//base/libtorch:autograd",
        "//base/libtorch:module_access",
        "//base/libtorch:reliance",
        "//hooks:hook_point",
        "//hooks:register",
        "//hooks/gradients:tap",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:hookable",
        "//tree:path",
    ],
)

torchtap_library(
    name = "tensor_swap",
    srcs = [
        "internal/rebinding.cc",
        "internal/value_swap.cc",
        "swap_plan.cc",
    ],
    hdrs = [
        "internal/rebinding.h",
        "internal/value_swap.h",
        "swap_plan.h",
    ],
    deps = [
        ":swap_guard",
        ":tensor_map",
        "//accessor/machinery:handles",
        "//accessor/machinery:lookup",
        "//base/libtorch:module_access",
        "//base/libtorch:version_counter",
        "//hooks/intercept:table",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "swap_guard",
    srcs = ["swap_guard.cc"],
    hdrs = ["swap_guard.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "members",
    hdrs = ["members.h"],
    deps = [
        "//accessor/machinery:handles",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "submodule",
    hdrs = ["submodule.h"],
    deps = [
        "//hooks:hook_point",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "tensor_map",
    hdrs = ["tensor_map.h"],
    deps = ["//third_party:torch"],
)
