load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = [
    "//callbacks:__subpackages__",
    "//modules:__pkg__",
])

torchtap_library(
    name = "accessor",
    hdrs = ["accessor.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":functional_call",
        ":lookup",
        ":members",
        ":named_member_accessor",
        ":submodule_swap",
        ":swap_guard",
        ":tensor_swap",
        "//hooks",
    ],
)

torchtap_library(
    name = "named_member_accessor",
    srcs = ["named_member_accessor.cc"],
    hdrs = ["named_member_accessor.h"],
    deps = [
        ":lookup",
        ":submodule_swap",
        ":swap_guard",
        ":tensor_swap",
        "//hooks:selection",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "functional_call",
    srcs = [
        "functional_call.cc",
        "internal/untied.cc",
    ],
    hdrs = [
        "functional_call.h",
        "internal/untied.h",
    ],
    deps = [
        ":lookup",
        ":members",
        ":substitution",
        "//hooks:hook_point",
        "//hooks:hookable",
        "//hooks:module_access",
        "//hooks:path",
        "//hooks:register",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "substitution",
    srcs = ["internal/substitution.cc"],
    hdrs = ["internal/substitution.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "submodule_swap",
    srcs = ["internal/submodule_swap.cc"],
    hdrs = [
        "internal/submodule_swap.h",
        "submodule.h",
    ],
    deps = [
        ":lookup",
        ":swap_guard",
        "//hooks:hook_point",
        "//hooks:register",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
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
        ":lookup",
        ":members",
        ":swap_guard",
        "//hooks:module_access",
        "//hooks:table",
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
    name = "lookup",
    srcs = [
        "internal/lookup.cc",
        "internal/named_tensors.cc",
    ],
    hdrs = [
        "internal/lookup.h",
        "internal/named_tensors.h",
        "tensor_map.h",
    ],
    deps = [
        ":members",
        "//hooks:messages",
        "//hooks:module_access",
        "//hooks:path",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "members",
    srcs = [
        "internal/handles.cc",
        "internal/stock_members.cc",
    ],
    hdrs = [
        "internal/declarations.h",
        "internal/handles.h",
        "members.h",
    ],
    deps = [
        "//hooks:dispatch",
        "//hooks:module_access",
        "//third_party:abseil",
        "//third_party:torch",
    ],
    alwayslink = True,
)
