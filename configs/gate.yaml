# A gate for a firmware repository's CI: measure the cipher as it is, and exit
# with status 3 unless it holds out.
#
#   leakloop run configs/gate.yaml --set campaign.firmware=./cipher --out gate
campaign:
  name: release gate
  firmware: aes      # a folder of sources, or an .elf, .hex or .bin
  cycles: 1          # try no defence
  traces: 5000
  keep: statistics
  require:           # each takes the unfavourable end of its interval, and fails if unmeasured
    min_traces_to_disclosure: 1000
    max_flash_bytes: 65536
