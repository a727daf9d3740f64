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
        "//hooks",  # With interposition.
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
        "//accessor/machinery:submodule_swap",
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
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:snapshot",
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
        "//accessor/machinery:handles",
        "//hooks:tensor_fields",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:path",
        "//tree:snapshot",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    deps = [
        "//accessor/machinery:lookup",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:snapshot",
    ],
)

torchtap_library(
    name = "devices",
    srcs = ["devices.cc"],
    hdrs = ["devices.h"],
    deps = [
        "//accessor/machinery:lookup",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "summary",
    srcs = ["summary.cc"],
    hdrs = ["summary.h"],
    deps = [
        "//accessor/machinery:lookup",
        "//base:text_table",
        "//base/libtorch:module_access",
        "//hooks:hook_point",
        "//hooks:register",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:eval_scope",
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
        "//accessor/machinery:handles",
        "//accessor/machinery:lookup",
        "//accessor/machinery:substitution",
        "//base/libtorch:module_access",
        "//hooks:register",
        "//hooks/intercept:table",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:hookable",
        "//tree:selection",
    ],
)
