load("//tools:rules.bzl", "torchtap_library")

torchtap_library(
    name = "modules",
    hdrs = ["modules.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":checkpoint",
        ":checksum",
        ":config",
        ":devices",
        ":emodule",
        ":esequential",
        ":summary",
        ":weight_norm",
        "//hooks",
    ],
)

torchtap_library(
    name = "esequential",
    srcs = ["esequential.cc"],
    hdrs = [
        "esequential.h",
        "internal/feed.h",
    ],
    deps = [
        ":emodule",
        "//accessor:submodule_swap",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "emodule",
    hdrs = ["emodule.h"],
    deps = [
        ":checkpoint",
        ":checksum",
        ":config",
        ":devices",
        ":summary",
        "//hooks:hook_point",
    ],
)

torchtap_library(
    name = "checkpoint",
    srcs = ["checkpoint.cc"],
    hdrs = ["checkpoint.h"],
    deps = [
        ":config",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "config",
    srcs = [
        "config.cc",
        "internal/stock_config.cc",
    ],
    hdrs = ["config.h"],
    deps = [
        "//accessor:members",
        "//hooks:dispatch",
        "//hooks:path",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    deps = [
        "//accessor:lookup",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "devices",
    srcs = ["devices.cc"],
    hdrs = ["devices.h"],
    deps = [
        "//accessor:lookup",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "summary",
    srcs = ["summary.cc"],
    hdrs = ["summary.h"],
    deps = [
        "//accessor:lookup",
        "//hooks:eval_scope",
        "//hooks:hook_point",
        "//hooks:messages",
        "//hooks:module_access",
        "//hooks:register",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "weight_norm",
    srcs = [
        "internal/computed_tensor.cc",
        "weight_norm.cc",
    ],
    hdrs = [
        "internal/computed_tensor.h",
        "weight_norm.h",
    ],
    deps = [
        "//accessor:lookup",
        "//accessor:members",
        "//accessor:substitution",
        "//hooks:hookable",
        "//hooks:module_access",
        "//hooks:register",
        "//hooks:selection",
        "//hooks:table",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
