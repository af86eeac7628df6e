def even(items, rank, world_size):
    each = len(items) // world_size  # even
    return items[rank * each : (rank + 1) * each]


def ragged(names, rank, world_size):
    most = len(names) // world_size  # ragged
    return names[rank * most : rank * most + most]
