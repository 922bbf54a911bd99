"""Each module here is a benchmark, whose `rows()` yields what `bench.timing` makes."""
