# Stream a recording through the ring, the statistics and the metrics.
#
#   leakloop run configs/replay.yaml --set bench.replay.set=my-traces --out replay --listen 127.0.0.1:17825
bench:
  kind: replay
  replay:
    set: my-traces            # anything that leakloop info opens; relative to this file
    # plaintexts: texts.txt   # if the recording lacks them
    # samples: 1000:3000

campaign:
  attackers: [cpa, realign]
  # key: 2b7e151628aed2a6abf7158809cf4f3c   # if the recording lacks it; otherwise CPA must find it
