load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "checkpoints",
    srcs = [
        "checkpointer.cc",
        "internal/best.cc",
        "internal/contents.cc",
        "internal/folder.cc",
        "internal/optimizer_state.cc",
        "internal/search.cc",
        "internal/settings.cc",
        "state_file.cc",
    ],
    hdrs = [
        "checkpointer.h",
        "internal/agreement.h",
        "internal/best.h",
        "internal/contents.h",
        "internal/folder.h",
        "internal/optimizer_state.h",
        "internal/search.h",
        "internal/settings.h",
        "internal/stop_signals.h",
        "state_file.h",
    ],
    deps = [
        "//base:class_name",
        "//base:first_error",
        "//base:forks",
        "//base:messages",
        "//base:replace_file",
        "//base:whole_file",
        "//base/libtorch",
        "//callbacks/loop",
        "//callbacks/recording",
        "//callbacks/training",
        "//records:step_record",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:re2",
        "//third_party:torch",
        "//tree:path",
        "//tree:selection",
    ],
)
