load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "state_file",
    srcs = ["state_file.cc"],
    hdrs = ["state_file.h"],
    deps = [
        "//base:replace_file",
        "//callbacks:state",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "checkpointer",
    srcs = [
        "checkpointer.cc",
        "internal/contents.cc",
        "internal/folder.cc",
        "internal/optimizer_state.cc",
    ],
    hdrs = [
        "checkpointer.h",
        "internal/contents.h",
        "internal/folder.h",
        "internal/optimizer_state.h",
        "internal/stop_signals.h",
    ],
    deps = [
        ":state_file",
        "//base:class_name",
        "//base:first_error",
        "//base:forks",
        "//base/libtorch:optimizer_fields",
        "//callbacks:callback",
        "//callbacks:callback_list",
        "//callbacks:generators",
        "//callbacks:named",
        "//callbacks:state",
        "//callbacks:torch_calls",
        "//callbacks/run_record",
        "//callbacks/stock:monitor",
        "//third_party:abseil",
        "//third_party:re2",
        "//third_party:torch",
        "//tree:path",
        "//tree:snapshot",
    ],
)
