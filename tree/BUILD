load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:tree_users"])

torchtap_library(
    name = "eval_scope",
    hdrs = ["eval_scope.h"],
    deps = [
        ":selection",
        "//base/libtorch",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "selection",
    srcs = [
        "hookable.cc",
        "known_operators.cc",
        "resolve.cc",
        "selection.cc",
        "snapshot.cc",
    ],
    hdrs = [
        "hookable.h",
        "known_operators.h",
        "resolve.h",
        "selection.h",
        "snapshot.h",
    ],
    deps = [
        ":known_classes",
        ":module_tree",
        ":operator_path",
        ":path",
        ":sheet",
        "//base:messages",
        "//base/libtorch",
        "//third_party:abseil",
        "//third_party:re2",
        "//third_party:torch",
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
    name = "renaming",
    srcs = ["renaming.cc"],
    hdrs = ["renaming.h"],
    deps = ["//third_party:abseil"],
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
