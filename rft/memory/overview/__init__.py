"""The memory as people look at it. Nothing here changes a lesson."""
