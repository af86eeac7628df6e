counts: [1, 2, 4]
probe_counts: []
