load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "series",
    srcs = [
        "records.cc",
        "store.cc",
        "table.cc",
    ],
    hdrs = [
        "records.h",
        "store.h",
    ],
    deps = [
        ":step_record",
        "//base:messages",
        "//base:text_table",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "step_record",
    hdrs = [
        "step_record.h",
        "values.h",
    ],
    deps = [
        ":phase",
        "//records/stats",
        "//third_party:abseil",
        "//tree:module_tree",
    ],
)

torchtap_library(
    name = "phase",
    hdrs = ["phase.h"],
)
