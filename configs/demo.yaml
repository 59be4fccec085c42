# What make demo runs: the built-in AES on the simulated bench.
#
#   leakloop run configs/demo.yaml --out demo
#
# docs/settings.md lists every setting.
campaign:
  name: demo
  cycles: 3        # counting cycle 0, the untouched firmware
  traces: 2000     # with the campaign's key, in each cycle
  ttest_traces: 1000
