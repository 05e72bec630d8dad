"""The benchmark. Its commands are modules, run from the checkout's root: `python3 -m bench.harness.run`."""
