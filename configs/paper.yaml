# The noise paper's defence on a simulation of its bench: 32 MHz, a free-running
# 125 MS/s scope with 8 bits, and more noise than the default.
bench:
  sim:
    preset: paper

campaign:
  name: delays on the paper's bench
  defence: delay   # 0 to 2 noise instructions before each instruction that leaks
  cycles: 3
  traces: 4000
  attackers: [cpa, window, realign, template, oracle]

  # The paper compiles anew for every encryption. That is slow, and needs SRAM:
  # delivery: ram
  # rebuild_every: 1
