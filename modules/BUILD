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
    srcs = [
        "checkpoint.cc",
        "internal/load_whole.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "internal/load_whole.h",
    ],
    deps = [
        ":config",
        "//base:replace_file",
        "//base/libtorch:module_access",
        "//base/libtorch:version_counter",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:path",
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
    srcs = [
        "internal/cost_counter.cc",
        "summary.cc",
    ],
    hdrs = [
        "internal/cost_counter.h",
        "summary.h",
    ],
    deps = [
        "//accessor/machinery:handles",
        "//accessor/machinery:lookup",
        "//base:text_table",
        "//base/libtorch:module_access",
        "//hooks:hook_point",
        "//hooks:register",
        "//hooks/intercept:operator_watch",
        "//third_party:abseil",
        "//third_party:c10",
        "//third_party:torch",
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
        ":clone_guard",  # Interposes itself.
        "//accessor/machinery:handles",
        "//accessor/machinery:lookup",
        "//accessor/machinery:substitution",
        "//base/libtorch:module_access",
        "//base/libtorch:reliance",
        "//hooks:register",
        "//hooks/intercept:table",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:hookable",
        "//tree:selection",
    ],
)

torchtap_library(
    name = "clone_guard",
    srcs = ["internal/clone_guard.cc"],
    deps = [
        "//base/libtorch:module_access",
        "//hooks/intercept:interposition",
        "//third_party:torch",
    ],
    alwayslink = True,
)
