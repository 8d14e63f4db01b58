"""benchmark.json and search.json, which are both at their first version."""

from fnrl.storage.migrations import Chain

BENCHMARK_CHAIN: Chain = ()
SEARCH_CHAIN: Chain = ()
