load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:tree_users"])

torchtap_library(
    name = "eval_scope",
    hdrs = ["eval_scope.h"],
    deps = [
        ":snapshot",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "hookable",
    srcs = ["hookable.cc"],
    hdrs = ["hookable.h"],
    deps = [
        ":known_classes",
        "//base/libtorch:module_access",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "module_tree",
    srcs = ["module_tree.cc"],
    hdrs = ["module_tree.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "path",
    srcs = ["path.cc"],
    hdrs = ["path.h"],
    deps = [
        "//base:messages",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "resolve",
    srcs = ["resolve.cc"],
    hdrs = ["resolve.h"],
    deps = [
        ":module_tree",
        ":path",
        "//base:messages",
        "//base/libtorch:module_access",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "selection",
    srcs = ["selection.cc"],
    hdrs = ["selection.h"],
    deps = [
        ":hookable",
        ":known_operators",
        ":operator_path",
        ":resolve",
        ":sheet",
        ":snapshot",
        "//base:messages",
        "//third_party:abseil",
        "//third_party:re2",
    ],
)

torchtap_library(
    name = "sheet",
    srcs = [
        "sheet.cc",
        "sheet_parser.cc",
    ],
    hdrs = ["sheet.h"],
    deps = [
        ":known_classes",
        ":module_tree",
        ":operator_path",
        "//base:messages",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "snapshot",
    srcs = ["snapshot.cc"],
    hdrs = ["snapshot.h"],
    deps = [
        ":module_tree",
        "//base/libtorch:module_access",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "known_classes",
    srcs = ["known_classes.cc"],
    hdrs = ["known_classes.h"],
    deps = [
        "//base:class_name",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "operator_path",
    srcs = ["operator_path.cc"],
    hdrs = ["operator_path.h"],
    deps = [
        "//base:messages",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "known_operators",
    srcs = ["known_operators.cc"],
    hdrs = ["known_operators.h"],
    deps = [
        ":operator_path",
        "//base:messages",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
