# `run` appends the manual's targets, `train` and `own_model`.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@torchtap//hooks:defs.bzl", "hookable_cc_binary")

TORCH = "@torchtap//third_party:torch"

cc_library(
    name = "model",
    srcs = ["model.cc"],
    hdrs = ["model.h"],
    deps = [TORCH],
)

cc_binary(
    name = "libshared_model.so",
    srcs = [
        "model.cc",
        "model.h",
    ],
    linkshared = True,
    deps = [TORCH],
)

cc_library(
    name = "main",
    srcs = [
        "model.h",
        "train.cc",
    ],
    deps = ["@torchtap//callbacks:core"],
    alwayslink = True,
)

cc_binary(
    name = "train_shared_model",
    srcs = [":libshared_model.so"],
    deps = [
        ":main",
        "@torchtap//callbacks",
    ],
)

cc_binary(
    name = "train_hidden",
    additional_linker_inputs = ["hide_layers.lds"],
    linkopts = ["-Wl,--version-script=$(location hide_layers.lds)"],
    deps = [
        ":main",
        ":model",
        "@torchtap//callbacks",
    ],
)

cc_binary(
    name = "train_core",
    srcs = [
        "hooked_model.cc",
        "model.h",
    ],
    deps = [
        ":main",
        "@torchtap//hooks:core",
    ],
)

cc_binary(
    name = "hooks_only",
    srcs = ["hooks_only.cc"],
    deps = [
        ":model",
        "@torchtap//hooks",
    ],
)

cc_binary(
    name = "plugin.so",
    linkshared = True,
    deps = [
        ":main",
        ":model",
        "@torchtap//callbacks",
    ],
)

[
    cc_binary(
        name = name,
        srcs = ["open_plugin.cc"],
        data = [":plugin.so"],
        linkopts = [
            "-ldl",
            "-Wl,--no-as-needed",
        ],
        deps = deps,
    )
    for name, deps in {
        # Any library of the prefix will do: it brings the libstdc++ that the plugin needs.
        "open_plugin": ["@torchtap//third_party:highway"],
        "open_plugin_after_libtorch": [TORCH],
    }.items()
]

hookable_cc_binary(
    name = "own_classes",
    srcs = ["own_classes.cc"],
    deps = [":own_model"],
)

cc_binary(
    name = "ranks",
    srcs = ["ranks.cc"],
    deps = ["@torchtap//callbacks/distributed:join"],
)

cc_binary(
    name = "unedited",
    srcs = ["unedited.cc"],
    deps = ["@torchtap//third_party:torch"],
)
