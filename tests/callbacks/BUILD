load("//tools:rules.bzl", "torchtap_test")

torchtap_test(
    name = "stats_test",
    size = "medium",
    deps = [
        "//records/stats",
        "//records/stats:on_device",
        "//records/stats/cuda:fused",
        "//tests:mock_device",
        "//tests/cuda:cases",
    ],
)

torchtap_test(
    name = "device_test",
    deps = [
        "//callbacks",
        "//records",
        "//tests:mock_device",
    ],
)

torchtap_test(
    name = "events_test",
    deps = ["//callbacks"],
)

torchtap_test(
    name = "recorders_test",
    deps = [
        "//callbacks",
        "//examples:fashion_mnist",
        "//examples:small_resnet",
    ],
)

torchtap_test(
    name = "export_test",
    data = [
        "testdata/version1.ttrec",
        "testdata/version1_4.ttrec",
    ],
    deps = [
        "//callbacks",
        "//records",
        "//records/page",
        "//tests/fuzz:records",
    ],
)

torchtap_test(
    name = "budget_test",
    size = "medium",
    deps = [
        "//callbacks",
        "//modules",
        "//tests:mock_device",
        "//tests/cuda:watched_loop",
    ],
)

torchtap_test(
    name = "ranks_test",
    size = "medium",
    deps = [
        "//callbacks",
        "//callbacks/distributed",
        "//examples:gloo_group",
        "//tests:mock_device",
    ],
)

torchtap_test(
    name = "run_record_test",
    data = glob(["testdata/*.ttrec"]),
    deps = [
        "//callbacks",
        "//records",
        "//tests:mock_device",
    ],
)

torchtap_test(
    name = "training_test",
    deps = [
        "//callbacks",
        "//tests/reference",
    ],
)

torchtap_test(
    name = "direct_calls_test",
    deps = [
        "//callbacks",
        "//tests:mock_device",
    ],
)

torchtap_test(
    name = "checkpoint_test",
    size = "medium",
    data = glob(["testdata/*.ttckpt"]),
    deps = [
        "//callbacks",
        "//tests:mock_device",
    ],
)

torchtap_test(
    name = "folder_test",
    deps = [
        "//callbacks",
        "//records",
    ],
)

torchtap_test(
    name = "resume_test",
    data = glob(["testdata/*.ttckpt"]),
    deps = ["//callbacks"],
)

torchtap_test(
    name = "data_parallel_test",
    size = "medium",
    deps = [
        "//callbacks",
        "//callbacks/distributed",
        "//callbacks/distributed:join",
        "//examples:gloo_group",
    ],
)

torchtap_test(
    name = "large_models_test",
    deps = [
        "//callbacks",
        "//tests/real_programs:habits",
    ],
)
