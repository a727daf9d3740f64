load("//tools:rules.bzl", "TOOL_COPTS", "torchtap_library")

package(default_visibility = ["//:base_users"])

torchtap_library(
    name = "messages",
    srcs = ["messages.cc"],
    hdrs = [
        "messages.h",
        "scanner.h",
    ],
    deps = [
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "reclaim",
    srcs = ["reclaim.cc"],
    hdrs = ["reclaim.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "text_table",
    srcs = ["text_table.cc"],
    hdrs = ["text_table.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "class_name",
    srcs = ["class_name.cc"],
    hdrs = ["class_name.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "first_error",
    hdrs = ["first_error.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "whole_file",
    srcs = ["whole_file.cc"],
    hdrs = ["whole_file.h"],
    copts = TOOL_COPTS,
)

torchtap_library(
    name = "replace_file",
    srcs = ["replace_file.cc"],
    hdrs = ["replace_file.h"],
    deps = [
        ":whole_file",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "version",
    hdrs = ["version.h"],
)

torchtap_library(
    name = "forks",
    srcs = ["forks.cc"],
    hdrs = ["forks.h"],
    deps = ["//third_party:abseil"],
)

torchtap_library(
    name = "crc32",
    srcs = ["crc32.cc"],
    hdrs = ["crc32.h"],
    textual_hdrs = ["crc32.cc"],
    deps = ["//third_party:highway"],
)

torchtap_library(
    name = "zip_checksums",
    srcs = ["zip_checksums.cc"],
    hdrs = ["zip_checksums.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "signals",
    hdrs = ["signals.h"],
)

torchtap_library(
    name = "thread_time",
    hdrs = ["thread_time.h"],
)

torchtap_library(
    name = "last_words",
    srcs = ["last_words.cc"],
    hdrs = ["last_words.h"],
    deps = [
        ":forks",
        ":messages",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "thread_number",
    hdrs = ["thread_number.h"],
)
