exports_files(
    [
        "install",
        "torchtapConfig.cmake",
        "torchtapHookable.cmake",
    ],
    visibility = ["//:__pkg__"],
)
