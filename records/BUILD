load("//tools:rules.bzl", "torchtap_library", "torchtap_public")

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
        "table.h",
    ],
    deps = [
        ":step_record",
        "//base:messages",
        "//base:text_table",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:operator_path",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "phase",
    hdrs = ["phase.h"],
)

torchtap_library(
    name = "summaries",
    srcs = [
        "histogram.cc",
        "tensor_stats.cc",
    ],
    hdrs = [
        "histogram.h",
        "moments.h",
        "tensor_stats.h",
    ],
    deps = ["//third_party:c10"],
)

torchtap_library(
    name = "step_record",
    hdrs = [
        "metric.h",
        "reducer.h",
        "sink.h",
        "step_record.h",
        "values.h",
    ],
    deps = [
        ":phase",
        ":summaries",
        "//third_party:abseil",
        "//tree:module_tree",
    ],
)

torchtap_library(
    name = "compare",
    srcs = ["compare.cc"],
    hdrs = ["compare.h"],
    deps = [
        "//records/formats:filter",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:operator_path",
    ],
)

torchtap_public(
    name = "records",
    hdrs = ["reading.h"],
    deps = [
        ":compare",
        ":series",
        "//records/formats:csv",
        "//records/formats:json_lines",
        "//records/formats:record_file",
        "//records/page",
        "//records/page:runs",
    ],
)
